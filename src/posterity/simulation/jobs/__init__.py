"""How the user's function is called: in chunks of θ, each call with its own random stream."""

from posterity.simulation.jobs.job import Job

__all__ = ["Job"]
