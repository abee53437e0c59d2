"""A likelihood for simulators that switch between simple regimes, learned by regression."""

from posterity.methods.switching.likelihood import SwitchingLikelihood

__all__ = ["SwitchingLikelihood"]
