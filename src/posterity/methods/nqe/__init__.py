"""Neural quantile estimation: the method and its loss, and the broadening of its modes."""

from posterity.methods.nqe.method import Nqe

__all__ = ["Nqe"]
