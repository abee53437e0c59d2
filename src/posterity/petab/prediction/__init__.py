"""A compiled problem's model, run under any conditions and read at any times."""

from posterity.petab.prediction.conditions import Case, cases_of
from posterity.petab.prediction.outputs import default_outputs
from posterity.petab.prediction.solving import Request

__all__ = ["Case", "Request", "cases_of", "default_outputs"]
