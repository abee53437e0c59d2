from posterity.simulation.inspection.object_graph import digest  # noqa: F401
