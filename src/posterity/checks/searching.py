"""Runs the search of `information.py` on any kind of fit, and holds the verdict's claims to it."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from posterity.arrays import Floats, failed_rows, taken
from posterity.checks.emulated_error import Pools, emulated_error
from posterity.checks.features import LogScale
from posterity.checks.identifiability import WEAKLY_INFORMED
from posterity.checks.information import CHECK, InformationSearch, estimation_error, is_like
from posterity.checks.ranks import RANKS, Moments, rank_cases
from posterity.checks.rivals import RIVALS, affordable_pairs, fit_rivals
from posterity.priors import Prior
from posterity.results import Conditional, Distribution, Finding, Fit, Learning, Scope, Verdict
from posterity.simulation import ProblemSpec
from posterity.simulation.missing import has_pattern, missing_counts
from posterity.text import listed


@dataclass(frozen=True)
class SearchSizes:
    fewest_pairs: int = 100
    fewest_cases: int = 60
    """With fewer to learn from or to test on, there is no search."""
    most_cases: int = 2000
    """A fit without pairs of its own is tested on a third, and the rivals learn from the rest."""
    learned_cases: int = 1000
    learned_share: float = 0.75
    """The training pairs for the learning curve. The last quarter may have been held out."""
    surrogate_cases: int = 300
    contrasts: int = 511
    """A surrogate's posterior for a test case is a weighted pool of its θ and so many others."""
    draws: int = 255
    datasets_at_once: int = 500
    """For a trained model's new datasets."""


SIZES = SearchSizes()
PARAMETER_REACH = 2.0
"""In sds of the prior: how far the search's scale of θ is linear."""
Pair = tuple[Floats, Floats]


def search_information(
    cases: Pair,
    moments: Moments | None,
    scale: LogScale,
    names: Sequence[str],
    rng: np.random.Generator,
    learning: Learning,
    conditional: Conditional | None = None,
    source: Distribution | None = None,
    problem: ProblemSpec | None = None,
) -> InformationSearch | None:
    """None if there are too few simulations. `moments` are the conditional's, for the `cases`.

    `source` is what the θ of the cases, and of the fit's own pairs, were drawn from.
    """
    surrogate = learning.log_likelihood if problem and has_surrogate(learning, problem) else None
    if learning.held_out is not None:
        x, members, logs = learning.held_out
        cases, moments = (members[:, 0], x), Pools(members, logs).moments(logs, scale)
    tested, training = np.arange(len(cases[0])), _usable(learning.pairs, cases[1])
    if training is None:
        tested, others = np.split(tested, [min(len(tested) // 3, SIZES.most_cases)])
        training = _usable((cases[0][others], taken(cases[1], others)), cases[1])
    if surrogate:
        tested = tested[has_pattern(cases[1][tested], learning.missing)][: SIZES.surrogate_cases]
    tested = tested[: SIZES.most_cases]
    if training is None or len(tested) < SIZES.fewest_cases:
        return None
    theta, x = cases[0][tested], taken(cases[1], tested)
    pool = training[0] if source is None else source.sample(RIVALS.pool, seed=rng)
    rivals = fit_rivals(scale(training[0]), training[1], scale(pool), problem)
    learned = pools = None
    if surrogate:
        pools = _surrogate_pools(surrogate, theta, x, pool, rng)
        moments = pools.moments(pools.fit_log_weights, scale)
    elif moments is not None:
        moments = moments[tested]
        # Other learners, such as forests, may fit their own pairs closely and yet be right.
        is_network = hasattr(conditional, "history") and learning.held_out is None
        if conditional is not None and learning.pairs and is_network:
            learned = _of_training(conditional, learning.pairs, x, scale, rng)
    pairs, assumed = len(training[0]), _assumed_structures(conditional)
    noise = np.full(len(names), 0.0 if moments is None else _estimation_error(learning))
    if source is not None and learning.emulator and (pools or conditional):
        emulator = learning.emulator(learned is not None)
        if emulator and conditional and not pools:
            pools = Pools.from_posterior(conditional, theta, x, source, rng)
        if emulator and pools:
            noise = np.maximum(noise, emulated_error(pools, emulator, x, scale))
    return InformationSearch.of(
        names, scale, rivals, pairs, (scale(theta), x), moments, learned, assumed, noise
    )


def _estimation_error(learning: Learning) -> float:
    """Zero for another tool's fit, whose simulations are not known."""
    if learning.pairs is None or not len(x := learning.pairs[1]):
        return 0.0
    values = x[0].size - int(np.sum(False if learning.missing is None else learning.missing))
    return estimation_error(values, learning.size)


def parameter_scale(theta: Floats, learning: Learning) -> LogScale | None:
    """That of the search, by the θ of its test cases."""
    theta = theta if learning.held_out is None else learning.held_out[1][:, 0]
    return LogScale.of(theta, PARAMETER_REACH) if len(theta) else None


def _assumed_structures(conditional: Conditional | None) -> tuple[str, ...]:
    """Those that one of our networks reads its datasets as, beside "flat"."""
    mapping = getattr(getattr(conditional, "inputs", None), "mapping", None)
    structure = getattr(mapping, "structure", "flat")
    return ("flat", *(structure.values() if isinstance(structure, dict) else [structure]))


def has_surrogate(learning: Learning, problem: ProblemSpec) -> bool:
    """Whether a learned likelihood is cheap enough to give a posterior for each test case."""
    return learning.log_likelihood is not None and not problem.replicates


def is_nearly_the_prior(theta: Floats, prior: Prior) -> bool:
    """Whether any marginal of these draws is, so that a verdict might blame the data for it."""
    reference = prior.sample(len(theta), seed=0)
    scale = LogScale.of(reference, PARAMETER_REACH)
    usual = scale(reference).mean(axis=0), scale(reference).std(axis=0)
    return bool(is_like(Moments.of(scale(theta)[None]), *usual).any())


def finding_for_answer(
    search: InformationSearch | None, theta: Floats, fit: Fit, problem: ProblemSpec
) -> list[Finding]:
    """For the fit's draws θ. A search within a region sees them under that region as the prior."""
    if search is None:
        return []
    weights = None
    if fit.region is not None:
        logs = np.fmax(fit.region.log_prob(theta) - problem.prior.log_prob(theta), -1e30)
        weights = special.softmax(logs)[None]
    moments = Moments.of(search.scale(theta)[None], weights)
    return list(filter(None, search.at(problem.x_observed[None], moments)))


def search_findings(
    search: InformationSearch,
    x: Floats,
    conditional: Conditional | None,
    posteriors: Sequence[Distribution],
    rng: np.random.Generator,
) -> list[Finding | None]:
    """For new datasets. One that lacks more values than the test cases gets their average."""
    found = [search.overall()] * len(x)
    is_particular = bool(search.errors.rivals or search.prior)
    if not is_particular or x.shape[1:] != search.shape or (conditional is None and not posteriors):
        return found
    alike = np.flatnonzero(missing_counts(x) <= search.most_missing)
    for start in range(0, len(alike), SIZES.datasets_at_once):
        rows = alike[start : start + SIZES.datasets_at_once]
        if conditional is None:
            theta = np.stack([posteriors[row].sample(SIZES.draws, seed=rng) for row in rows])
        else:
            theta = conditional.sample(x[rows], SIZES.draws, seed=rng)
        for row, each in zip(
            rows, search.at(x[rows], Moments.of(search.scale(theta))), strict=True
        ):
            found[row] = each
    return found


def _usable(pairs: Pair | None, like: Floats) -> Pair | None:
    """Those that succeeded, if they are enough, and are whole datasets as the test cases are."""
    if pairs is None or not len(pairs[1]) or pairs[1].shape[1:] != like.shape[1:]:
        return None
    theta, x = (each[: 2 * affordable_pairs(pairs[1])] for each in pairs)
    kept = np.flatnonzero(~failed_rows(x))[: affordable_pairs(x)]
    return (theta[kept], taken(x, kept)) if len(kept) >= SIZES.fewest_pairs else None


def _of_training(
    conditional: Conditional, pairs: Pair, like: Floats, scale: LogScale, rng: np.random.Generator
) -> tuple[Floats, Moments] | None:
    count = min(int(SIZES.learned_share * len(pairs[0])), SIZES.learned_cases)
    if (usable := _usable((pairs[0][:count], pairs[1][:count]), like)) is None:
        return None
    ranks = rank_cases(conditional, *usable, rng, RANKS.draws, scale)
    return None if ranks.moments is None else (scale(ranks.theta), ranks.moments)


def _surrogate_pools(
    log_likelihood: Callable[[Floats, Floats], Floats],
    theta: Floats,
    x: Floats,
    pool: Floats,
    rng: np.random.Generator,
) -> Pools:
    """With the truth among the members, a right surrogate is right for a pool of any size."""
    others = pool[rng.integers(len(pool), size=(len(theta), SIZES.contrasts))]
    members = np.concatenate([theta[:, None], others], axis=1)
    return Pools(members, np.array(list(map(log_likelihood, members, x))))


def with_one_advice(findings: Sequence[Finding]) -> list[Finding]:
    """Of the searches, the worst. If it names a structure, the others' advice would mislead."""
    searches = [each for each in findings if each.check == CHECK]
    worst = max(searches, key=lambda f: (f.status == "failed", f.is_fault), default=None)
    others = [each for each in findings if each.check != CHECK]
    if worst is None or not worst.is_fault:
        return others + ([worst] if worst else [])
    if worst.values.get("structure"):
        others = [dataclasses.replace(f, advice="") if f.basis == "cases" else f for f in others]
    return [worst, *others]


def is_about_no_information(note: Finding) -> bool:
    return note.values.get("kind") in ("uninformed", WEAKLY_INFORMED)


def supported_claims(
    notes: Sequence[Finding],
    findings: Sequence[Finding],
    is_exact: bool,
    is_summarised: bool = False,
) -> list[Finding]:
    """The notes, which blame the data for a wide posterior only where its `findings` allow that."""
    is_confirmed = any(f.check == "importance" and f.status == "passed" for f in findings)
    if is_exact or is_confirmed:
        return list(notes)
    searched = [f.values.get("cleared", ()) for f in findings if f.check == CHECK]
    kept = [note for note in notes if not is_about_no_information(note)]
    for note in filter(is_about_no_information, notes):
        cleared = tuple(name for name in note.values["names"] if any(name in s for s in searched))
        unknown = tuple(name for name in note.values["names"] if name not in cleared)
        if note.values["kind"] == WEAKLY_INFORMED:
            kept += [note] * (not unknown)
            continue
        if cleared:
            lead = "The summary of the data says" if is_summarised else "The data say"
            message = (
                f"{lead} little about {listed(cleared)}: the posterior is much like the prior, "
                "and rival estimators found no more."
            )
            values = note.values | {"names": cleared}
            kept.append(dataclasses.replace(note, message=message, values=values))
        if unknown:
            message = (
                f"The posterior of {listed(unknown)} is much like the prior. That may be the "
                "fit's doing, since lost information could not be ruled out."
            )
            advice = "Raise simulations and check_simulations to tell."
            values = {"kind": "like the prior", "names": unknown}
            kept.append(dataclasses.replace(note, message=message, advice=advice, values=values))
    return kept


def with_search(scope: Scope, verdict: Verdict) -> Scope:
    """The scope with the search's finding, which rests on training pairs that `check` will lack."""
    found = tuple(each for each in verdict.findings if each.check == CHECK)
    return dataclasses.replace(scope, findings=(*scope.findings, *found))
