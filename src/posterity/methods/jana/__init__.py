"""JANA: the method, its joint loss and training, and the model that it gives."""

from posterity.methods.jana.method import Jana

__all__ = ["Jana"]
