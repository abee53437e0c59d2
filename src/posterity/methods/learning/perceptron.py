"""Moved to `posterity.estimators.perceptron`."""

from posterity.estimators.perceptron import Perceptron, outputs, untrained

__all__ = ["Perceptron", "outputs", "untrained"]
