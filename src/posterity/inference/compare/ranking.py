"""Fits each candidate, measures it by held-out scores and C2ST, and ranks the candidates."""

import dataclasses
import logging
import math
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from posterity import checks
from posterity.arrays import Floats, as_count, generator
from posterity.errors import InputError
from posterity.estimators.scores import Score
from posterity.inference.compare.candidates import as_list, labelled
from posterity.inference.compare.held_out_scores import HeldOutScores, comparable_score
from posterity.inference.infer import run_method
from posterity.inference.setup import Options, choose_method
from posterity.methods import Amortised, Method
from posterity.results import Fit, Posterior
from posterity.simulation import Problem, Runner, Store
from posterity.simulation.datasets import Datasets, simulations_per_dataset
from posterity.simulation.problem import checked_problem

DEFAULT_CANDIDATES = ("npe", "nqe", "transport", "flexcode")
DEFAULT_SCORES = ("log", "energy", "crps")
_FEWEST_CASES = 20
_C2ST_DRAWS = 2000

log = logging.getLogger("posterity")


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What `compare` found. In every column of `table` but `coverage_error`, lower is better.

    The table has a row for each candidate, best first by the column `ranked_by`:

    - each held-out score, with `_se`: the standard error of its gap to the best candidate's;
    - `coverage_error`: the widest gap between a marginal interval's level and its coverage,
      negative where the posterior is too narrow;
    - `c2st`: how well a classifier tells its draws from those of `exact`, where 0.5 is not at all;
    - `seconds`: the time to fit, without the shared simulations;
    - `verdict`: its checks' status.

    A method that needs a new run for each dataset has no held-out scores.
    """

    table: pd.DataFrame
    ranked_by: str
    scores: tuple[str, ...]
    posteriors: dict[str, Posterior]
    exact: Posterior | None = None
    refused: dict[str, str] = field(default_factory=dict)
    """The candidates that could not run on this problem, with the reason."""
    run: dict[str, Any] = field(default_factory=dict)
    """The seed, the counts, and the time that the shared simulations took."""

    @property
    def criteria(self) -> list[str]:
        """The columns that can rank the candidates."""
        return [name for name in _criteria(self.scores) if name in self.table]

    @property
    def ranks(self) -> pd.DataFrame:
        """Each candidate's place by each criterion, from 1."""
        return _lower_is_better(self.table[self.criteria]).rank(method="min").astype("Int64")

    def __repr__(self) -> str:
        return self.table.to_string(float_format="{:.4g}".format, na_rep="-")

    def _repr_html_(self) -> str:
        return str(self.table.to_html(float_format="{:.4g}".format, na_rep="-"))


def compare(
    problem: Problem,
    candidates: Sequence[Any] | Mapping[str, Any] = DEFAULT_CANDIDATES,
    *,
    simulations: int | None = None,
    scores: Sequence[Score | str] = DEFAULT_SCORES,
    test_cases: int = 1000,
    exact: bool = True,
    rank_by: str | None = None,
    seed: int = 0,
    check_simulations: int | None = None,
    workers: int | None = None,
    timeout: float | None = None,
    max_time: float | None = None,
) -> Comparison:
    """Fit each candidate to `problem` with the same budget and seed, and rank them.

    Simulations from the prior are run once and shared, and so are the test cases. The options not
    described here are those of `infer`, and hold for each candidate.

    Args:
        problem: The prior, the simulator and the data.
        candidates: Methods, by name or as objects, and `Estimator` objects, which run under "npe".
            A dict gives them labels.
        simulations: Each candidate's budget; by default, that of "npe".
        scores: The held-out scores: "log", and any that needs only draws or quantiles.
        test_cases: How many fresh pairs to score on.
        exact: Whether to measure the distance to `exact`, where there is a likelihood.
        rank_by: The column that orders the table. By default it is the first score that every
            candidate has, or else `c2st`.
    """
    methods = labelled(candidates)
    chosen = tuple(dict.fromkeys(map(comparable_score, as_list(scores))))
    names = tuple(score.name for score in chosen)
    has_reference = checked_problem(problem).has_likelihood and exact
    _check_criteria(problem, chosen, rank_by, has_reference)
    test_cases = as_count(test_cases, "test_cases", _FEWEST_CASES)
    if simulations is None:
        simulations = choose_method("npe").default_simulations(problem)
    options = Options(simulations, check_simulations, seed, workers, timeout, max_time)
    with tempfile.TemporaryDirectory() as folder, Store(folder, problem) as store:
        runs = _Runs(problem, dataclasses.replace(options, store=store), chosen)
        if any(isinstance(method, Amortised) for method in methods.values()):
            runs.simulate(test_cases)
        for label, method in methods.items():
            runs.fit(label, method)
    if not runs.posteriors:
        raise InputError("; ".join(f"{label}: {why}" for label, why in runs.refused.items()))
    exact_posterior = None
    if has_reference:
        log.info("The others are measured against exact.")
        unlimited = dataclasses.replace(options, simulations=None, check_simulations=None)
        exact_posterior = run_method(problem, choose_method("exact"), unlimited)
    table, ranked_by = _ranked(runs.table(exact_posterior), names, rank_by)
    return Comparison(
        table, ranked_by, names, runs.posteriors, exact_posterior, runs.refused, runs.record
    )


def _criteria(scores: Sequence[str]) -> list[str]:
    return [*scores, "c2st", "coverage_error", "seconds"]


def _check_criteria(
    problem: Problem, scores: Sequence[Score], rank_by: str | None, has_reference: bool
) -> None:
    names = [score.name for score in scores]
    if len(set(names)) < len(names):
        raise InputError(f"scores names one score twice: {', '.join(names)}")
    for score in scores:
        if score.least_dim > problem.prior.dim:
            raise InputError(f"the {score.name} score needs at least {score.least_dim} parameters")
    allowed = [name for name in _criteria(names) if has_reference or name != "c2st"]
    if rank_by not in (None, *allowed):
        raise InputError(f"rank_by is {rank_by!r}; here it can be {', '.join(allowed)}")


def _lower_is_better(table: pd.DataFrame) -> pd.DataFrame:
    return table.apply(lambda column: column.abs() if column.name == "coverage_error" else column)


def _ranked(
    table: pd.DataFrame, scores: Sequence[str], rank_by: str | None
) -> tuple[pd.DataFrame, str]:
    present = [name for name in _criteria(scores) if name in table]
    if rank_by is None:
        accuracies = [name for name in present if name != "seconds"] or present
        rank_by = max(accuracies, key=lambda name: table[name].count())
    elif rank_by not in present:
        log.warning(
            "No candidate has a value for %s, so they are ranked by %s", rank_by, present[0]
        )
        rank_by = present[0]
    return table.loc[
        _lower_is_better(table[present])[rank_by].sort_values(kind="stable").index
    ], rank_by


@dataclass
class _Runs:
    """The shared simulations, and what each candidate has made of them."""

    problem: Problem
    options: Options
    scores: tuple[Score, ...]
    cases: tuple[Floats, Floats] | None = None
    simulation_seconds: float = 0.0
    posteriors: dict[str, Posterior] = field(default_factory=dict)
    held_out: dict[str, HeldOutScores] = field(default_factory=dict)
    refused: dict[str, str] = field(default_factory=dict)

    @property
    def record(self) -> dict[str, Any]:
        return {
            "seed": self.options.seed,
            "simulations": self.options.simulations,
            "test_cases": 0 if self.cases is None else len(self.cases[0]),
            "simulation_seconds": self.simulation_seconds,
        }

    def simulate(self, test_cases: int) -> None:
        """Fill the store first, so that the first candidate's time is not the simulator's."""
        problem, options, started = self.problem, self.options, time.perf_counter()
        if not problem.replicates:
            runner = options.context(problem, choose_method("npe")).runner
            # A time limit may stop them early; then all the candidates get what there is.
            self.options = dataclasses.replace(
                options, simulations=runner.prior_shards(runner.remaining).rows
            )
        self.simulation_seconds = time.perf_counter() - started
        runner = Runner(
            problem,
            seed=options.seed,
            limit=test_cases * simulations_per_dataset(problem),
            stream="comparison",
            workers=options.workers,
            timeout=options.timeout,
            stops_early=False,
        )
        cases = Datasets(runner).at(problem.prior.sample(test_cases, self._rng("cases"))).successful
        self.cases = cases.theta, cases.x

    def fit(self, label: str, method: Method) -> None:
        log.info("Candidate: %s", label)
        try:
            posterior = self.posteriors[label] = run_method(self.problem, method, self.options)
            self._score(label, posterior)
        except InputError as error:
            self.refused[label] = str(error)

    def _score(self, label: str, posterior: Posterior) -> None:
        """Only a posterior that holds over the whole prior can answer the test cases."""
        if posterior.scope.kind != "prior" or self.cases is None or len(self.cases[0]) < 2:
            return
        conditional = Fit.within(posterior.scope, posterior.distribution).conditional
        assert conditional is not None
        self.held_out[label] = HeldOutScores.of(
            conditional, self.problem.prior, self.cases, self.scores, self._rng("forecasts")
        )

    def table(self, exact_posterior: Posterior | None) -> pd.DataFrame:
        columns: dict[str, dict[str, Any]] = {}
        for score in self.scores:
            losses = {label: each.losses[score.name] for label, each in self.held_out.items()}
            columns[score.name], columns[f"{score.name}_se"] = _means_and_errors(losses)
        columns["coverage_error"] = {k: each.coverage_error for k, each in self.held_out.items()}
        posteriors = self.posteriors.items()
        if exact_posterior is not None:
            columns["c2st"] = {k: self._c2st(each, exact_posterior) for k, each in posteriors}
        columns["seconds"] = {k: each.run["timings"]["fit"] for k, each in posteriors}
        columns["verdict"] = {k: each.verdict.status for k, each in posteriors}
        index = pd.Index(list(self.posteriors), name="candidate")
        return pd.DataFrame(columns, index=index).dropna(axis="columns", how="all")

    def _c2st(self, posterior: Posterior, exact_posterior: Posterior) -> float:
        reference, draws = (
            self.problem.prior.to_scale(each.sample(_C2ST_DRAWS, self._rng("c2st", stream)))
            for stream, each in enumerate((exact_posterior, posterior))
        )
        return checks.c2st(reference, draws, seed=self.options.seed, folds=2)

    def _rng(self, *labels: str | int) -> np.random.Generator:
        return generator(self.options.seed, "comparison", *labels)


@np.errstate(invalid="ignore")
def _means_and_errors(losses: dict[str, Floats]) -> tuple[dict[str, float], dict[str, float]]:
    """Pairing cancels the variance between cases, which is far larger than that between methods."""
    means = {label: float(each.mean()) for label, each in losses.items()}
    finite = [label for label, mean in means.items() if math.isfinite(mean)]
    best = min(finite, key=means.__getitem__, default="")
    gaps = {label: losses[label] - losses[best] for label in finite}
    return means, {label: float(gap.std(ddof=1) / len(gap) ** 0.5) for label, gap in gaps.items()}
