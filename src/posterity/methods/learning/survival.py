"""About to go: see `methods/success.py`."""

from typing import Any

from posterity.methods.success import SuccessClassifier


class Survival(SuccessClassifier):
    def __new__(cls, prior: Any) -> Any:
        return SuccessClassifier(prior)

    @staticmethod
    def fit(prior: Any, theta: Any, survived: Any, rng: Any, deadline: Any = None) -> Any:  # type: ignore[override]
        from types import SimpleNamespace as Space

        context: Any = Space(problem=Space(prior=prior), deadline=deadline)
        return SuccessClassifier.fit(theta, survived, context, rng)
