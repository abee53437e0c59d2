"""`compare_models`: Bayesian model comparison, with p(model | x) ∝ p(x | model) p(model).

The evidence p(x | model) comes from a method that estimates it. Without one, `methods/abc/` gives
the probabilities under equal odds from simulations alone. Where the likelihood has a term for each
measurement, leave-one-out cross-validation stands beside them. It depends less on the priors.
"""

import dataclasses
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from posterity.arrays import Floats, as_data, generator, same_data
from posterity.errors import InputError
from posterity.inference.cross_validation import (
    check_groups,
    cross_validated,
    gaps_to_best,
    loo_notes,
)
from posterity.inference.infer import run_method
from posterity.inference.run import reporting_timeout
from posterity.inference.setup import Options, choose_method
from posterity.methods import Method
from posterity.methods.abc.model_choice import (
    ERROR_DRAWS,
    ModelChoice,
    choose_by_abc,
    choose_by_classifier,
)
from posterity.methods.exact import Exact
from posterity.results import CUT_SHORT, Conditioned, Finding, Posterior, Verdict
from posterity.results.loo import LeaveOneOut, sum_error
from posterity.simulation import Problem
from posterity.tables.writing import write_table

if TYPE_CHECKING:
    import pandas as pd

_FROM_SIMULATIONS = ("classifier", "abc")
_METHODS = ("auto", "exact", "jana", *_FROM_SIMULATIONS)
_CLASSIFIER_DATASETS = 10_000
"""By default, for each model: as many as "npe" gets. ABC needs more."""
_LARGEST_ERROR = 0.1
"""A probability with this standard error could be off by 0.2, which can reverse a conclusion."""


@dataclass(frozen=True, eq=False, repr=False)
class ModelComparison:
    """The posterior probabilities of some models, in the order of their `names`."""

    names: tuple[str, ...]
    probabilities: Floats
    errors: Floats
    """The standard error of each probability, from the computation alone."""
    method: str
    verdict: Verdict
    posteriors: dict[str, Posterior]
    """Each model's posterior with its log evidence, if the method makes them."""
    loo: dict[str, LeaveOneOut] = dataclasses.field(default_factory=dict)
    """Each model's cross-validation, if all have a likelihood for each measurement or replicate."""

    def summary(self) -> "pd.DataFrame":
        """A row for each model: its probability and error, and any log evidence and LOO.

        `loo_difference` is from the model that predicts best, with its error over the same data.
        """
        import pandas as pd

        columns: dict[str, Any] = {"probability": self.probabilities, "error": self.errors}
        for name in ("log_evidence", "log_evidence_error") if self.posteriors else ():
            columns[name] = [getattr(posterior, name) for posterior in self.posteriors.values()]
        if scores := list(self.loo.values()):
            gaps = gaps_to_best(scores)
            columns |= {
                "loo": [each.elpd for each in scores],
                "loo_error": [each.error for each in scores],
                "loo_difference": gaps.sum(axis=1),
                "loo_difference_error": list(map(sum_error, gaps)),
                "loo_verdict": [each.verdict.status for each in scores],
            }
        return pd.DataFrame(columns, index=pd.Index(self.names, name="model"))

    def write_summary(self, path: Path) -> None:
        table = self.summary()
        write_table(path, ["model", *table.columns], table.itertuples())

    def write_loo(self, path: Path) -> None:
        """A row for each model and each part of the data."""
        tables = {name: each.summary() for name, each in self.loo.items()}
        rows = ((name, *row) for name, table in tables.items() for row in table.itertuples())
        write_table(path, ["model", "left out", "elpd", "pareto_k", "reliable"], rows)

    def __repr__(self) -> str:
        rows = zip(self.names, self.probabilities, self.errors, strict=True)
        listed = ", ".join(f"{name} {value:.3f} ± {error:.3f}" for name, value, error in rows)
        return f"<Models by {self.method}: {listed}; {self.verdict.status}>"


def compare_models(
    models: Mapping[str, Problem | Posterior] | Sequence[Problem | Posterior],
    method: str | Method = "auto",
    *,
    prior: Mapping[str, float] | ArrayLike | None = None,
    simulations: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    timeout: float | None = None,
    max_time: float | None = None,
    client: Any = None,
    groups: Any = None,
) -> ModelComparison:
    """The posterior probability of each model for the same data, with its error.

    Args:
        models: Problems by name, or in a list. A posterior that has a log evidence may stand for
            its problem.
        method: "exact" and "jana" infer each model's evidence, as does a method object that gives
            one. "classifier" learns to name the model behind a dataset, and "abc" counts the models
            behind the nearest datasets. "auto" is "exact" if every problem has a likelihood, and
            otherwise "classifier".
        prior: The models' prior probabilities or odds; equal by default.
        simulations: The most simulator runs, or likelihoods, to spend on each model.
        groups: What LOO leaves out at a time: a label for each measurement or replicate, or a
            column of `coords` such as "condition". By default, each alone.

    The other arguments are those of `infer`; `max_time` is for all the models together.
    """
    named = _named(models)
    odds = _prior_odds(prior, tuple(named))
    method = _resolved(method, named)
    options = Options(simulations, None, seed, workers, timeout, max_time, client)
    if groups is not None:
        check_groups(named, groups, has_posteriors=not isinstance(method, str))
    posteriors = {}
    if isinstance(method, str):
        choice = _from_simulations(named, method, options)
    else:
        posteriors = _with_evidence(named, method, options)
        choice = _from_evidence(posteriors, options.seed)
    probabilities = _normalised(choice.probabilities * odds)
    errors = _normalised(choice.plausible * odds).std(axis=0)
    used = sorted({posterior.method for posterior in posteriors.values()}) or [str(method)]
    loo = cross_validated(posteriors, groups, options.seed)
    verdict = Verdict((*choice.findings, _precision(errors), *loo_notes(loo, probabilities)))
    return ModelComparison(
        tuple(named), probabilities, errors, ", ".join(used), verdict, posteriors, loo
    )


def _normalised(odds: Floats) -> Floats:
    return odds / odds.sum(axis=-1, keepdims=True)


def _named(models: Any) -> dict[str, Any]:
    if isinstance(models, Sequence) and not isinstance(models, str):
        models = {f"model {index + 1}": model for index, model in enumerate(models)}
    if not isinstance(models, Mapping) or len(models) < 2:
        raise InputError("models must be a dict or a list of at least two problems")
    (first, reference), *_ = models.items()
    for name, model in models.items():
        if not isinstance(model, Problem | Posterior):
            raise InputError(f"models: {name} is a {type(model).__name__}, not a posterity.Problem")
        if not same_data(model.observed, reference.observed):
            raise InputError(f"models: {first} and {name} have different observed data")
    return {str(name): model for name, model in models.items()}


def _prior_odds(prior: Any, names: tuple[str, ...]) -> Floats:
    if isinstance(prior, Mapping):
        if set(prior) != set(names):
            raise InputError(f"prior must name the models {', '.join(names)}, not {list(prior)}")
        prior = [prior[name] for name in names]
    odds = np.ones(len(names)) if prior is None else as_data(prior, "prior", names=names)
    if odds.shape != (len(names),) or not np.all((odds > 0) & np.isfinite(odds)):
        raise InputError(f"prior must hold a positive number for each of the {len(names)} models")
    return odds


def _resolved(method: Any, models: dict[str, Any]) -> str | Method:
    """A method that gives the evidence, or one of `_FROM_SIMULATIONS`, if the models allow it."""
    if not isinstance(method, Method) and method not in _METHODS:
        raise InputError(f"method must be one of {', '.join(_METHODS)}, not {method!r}")
    problems = {name: model for name, model in models.items() if isinstance(model, Problem)}
    if method == "auto":
        method = "exact" if all(each.has_likelihood for each in problems.values()) else "classifier"
    if method not in _FROM_SIMULATIONS:
        method = choose_method(method)
    elif len(problems) < len(models):
        raise InputError(f"models: {method!r} simulates every model, so it cannot take a posterior")
    without = [name for name, each in problems.items() if not each.has_likelihood]
    if isinstance(method, Exact) and without:
        raise InputError(f"method 'exact' needs likelihoods, and {without[0]} has none")
    # Evidence for a summary cannot be held against evidence for other numbers.
    seen = [_modelled_data(model, method) for model in models.values()]
    for (name, model), x in zip(models.items(), seen, strict=True):
        if not same_data(x, seen[0]):
            raise InputError(f"models: all must have the same summary, and that of {name} differs")
        if method in _FROM_SIMULATIONS and model.x_shape != next(iter(models.values())).x_shape:
            raise InputError(f"models: all must simulate data of one shape, and {name} does not")
    return method


def _modelled_data(model: Problem | Posterior, method: str | Method) -> Floats | None:
    """What the model's evidence is the probability of: the data, or their summary."""
    if isinstance(model, Problem):
        return model.observed if isinstance(method, Exact) else model.x_observed
    return model.distribution.x if isinstance(model.distribution, Conditioned) else model.observed


def _options_for(options: Options, index: int) -> Options:
    """Each model has its own random streams, so that their errors are independent."""
    seed = int(generator(options.seed, "model", index).integers(2**31))
    return dataclasses.replace(options, seed=seed)


def _from_simulations(problems: dict[str, Problem], method: str, options: Options) -> ModelChoice:
    abc, first = choose_method("abc-rejection"), next(iter(problems.values()))
    budget = min(abc.default_simulations(problem) for problem in problems.values())
    if method == "classifier":
        budget = min(
            budget, _CLASSIFIER_DATASETS * (len(first.observed) if first.replicates else 1)
        )
    options = dataclasses.replace(options, simulations=options.simulations or budget)
    contexts = [
        _options_for(options, i).context(each, abc) for i, each in enumerate(problems.values())
    ]
    now = time.monotonic()
    for index, runner in enumerate(each.runner for each in contexts):
        if runner.deadline is not None:  # The first model must not take all the time.
            runner.deadline = now + (runner.deadline - now) * (index + 1) / len(contexts)
    with reporting_timeout(*contexts):
        choice = choose_by_abc(contexts) if method == "abc" else choose_by_classifier(contexts)
    late = (CUT_SHORT,) if any(context.cut_short for context in contexts) else ()
    return dataclasses.replace(choice, findings=choice.findings + late)


def _with_evidence(
    models: dict[str, Any], method: Method, options: Options
) -> dict[str, Posterior]:
    posteriors, count = {}, sum(isinstance(model, Problem) for model in models.values())
    for index, (name, model) in enumerate(models.items()):
        if isinstance(model, Problem):
            seconds = options.max_time and options.max_time / count
            own = dataclasses.replace(_options_for(options, index), max_time=seconds)
            model = run_method(model, method, own)
        if model.log_evidence is None:
            raise InputError(f"models: {model.method!r} gave {name} no log evidence")
        posteriors[name] = model
    return posteriors


def _from_evidence(posteriors: dict[str, Posterior], seed: int) -> ModelChoice:
    values = np.array([each.log_evidence for each in posteriors.values()], dtype=np.float64)
    errors = np.array([each.log_evidence_error or 0.0 for each in posteriors.values()])
    noise = generator(seed, "error").standard_normal((ERROR_DRAWS, len(values)))
    findings = tuple(
        dataclasses.replace(finding, message=f"{name}: {finding.message}")
        for name, posterior in posteriors.items()
        for finding in posterior.verdict.findings or (_UNCHECKED,)
        if _bears_on_evidence(finding)
    )
    return ModelChoice(
        special.softmax(values), special.softmax(values + errors * noise, axis=1), findings
    )


_UNCHECKED = Finding("evidence", "doubtful", "Its log evidence has not been checked.")


def _bears_on_evidence(finding: Finding) -> bool:
    """That a model fits badly is an answer here, unless it makes a network extrapolate."""
    if finding.status == "note":
        return finding.subject == "time"
    return finding.subject not in ("model", "either")


def _precision(errors: Floats) -> Finding:
    message = f"The largest standard error of a probability is {errors.max():.3f}."
    if errors.max() <= _LARGEST_ERROR:
        return Finding("precision", "passed", message)
    return Finding("precision", "doubtful", message, "Raise the number of simulations.")
