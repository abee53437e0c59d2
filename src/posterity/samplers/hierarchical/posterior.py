"""The posterior of a hierarchy, with its evidence and the checks on both.

Chains start in each weighty mode (`starts.py`), and run in rounds of growing length (`kernels.py`),
after each of which their proposals are fitted anew. Importance sampling (`evidence.py`) then gives
each mode its weight, and a second opinion that does not depend on any chain's mixing.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy import special

from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.priors import Prior
from posterity.results import CUT_SHORT, DRAWS, Finding, Fit, Pool
from posterity.samplers.agreement import Run, agreement
from posterity.samplers.checkpoint import Checkpoint
from posterity.samplers.diagnostics import ADVICE
from posterity.samplers.hierarchical.evidence import weigh_populations
from posterity.samplers.hierarchical.run import SAVED, ModeRun
from posterity.samplers.hierarchical.starts import find_starts
from posterity.samplers.hierarchical.surrogate import GroupSurrogate
from posterity.samplers.hierarchical.target import GroupedTarget
from posterity.samplers.particles import WeightedParticles
from posterity.samplers.proposals import defended
from posterity.samplers.target import Exhausted, Target, posterior_log_density

_MOST_ROUNDS = 10_000


@dataclass(frozen=True)
class HierarchySettings:
    chains: tuple[int, int] = (16, 48)
    """Under a limit below `many_evaluations`, and above it. They fill a compiled model's lanes."""
    many_evaluations: int = 200_000
    pool: int = 10_000
    """The draws that a posterior holds, if they have no more than `most_values`."""
    most_values: int = 8_000_000
    effective: int = 5_000
    """A run aims at so many effective draws, which give a skewed spread's sd to about 2%."""
    usual_share: float = 0.04
    """Of the limit. A run that passes spends no more on that aim."""
    running_share: float = 0.85
    """Of the limit. The rest pays for the evidence."""
    evidence_share: float = 0.12
    """Of the likelihoods that a mode's chains have had."""
    weight_error: float = 0.05
    """The most in a mode's share of the posterior."""
    least_weight: float = 1e-3
    fewest_for_evidence: int = 8
    """Effective importance draws, below which not even the evidence's error is known."""
    fewest_weighted: int = 100
    """The same, below which they say nothing of the chains."""


SETTINGS = HierarchySettings()


@dataclass(frozen=True, eq=False)
class HierarchyFit:
    fit: Fit
    draws: Floats
    heaviest: Floats
    """Those draws that are in the heaviest mode, in a random order."""
    surrogate: GroupSurrogate | None = None
    """Of that mode."""
    centres: Floats | None = None
    """A population in ℝᵈ for each mode that had chains."""


@dataclass(eq=False)
class _Progress:
    runs: list[ModeRun]
    rng: np.random.Generator
    spent: int


def sample_hierarchy(
    prior: Prior,
    by_group: Callable[[Floats], Floats],
    *,
    rng: np.random.Generator,
    evaluations: int,
    deadline: float | None = None,
    checkpoint: Path | None = None,
    guesses: Floats | None = None,
    draws: int | None = None,
) -> HierarchyFit:
    """As `sample_posterior`, for a log likelihood with a column for each group.

    `guesses` of the population, in ℝᵈ, replace the search. With `draws`, it stops at so many,
    converged or not.
    """
    whole = Target(prior, lambda theta: by_group(theta).sum(axis=1), evaluations, deadline)
    target, saved = GroupedTarget(whole, by_group), Checkpoint(checkpoint, (_Progress, *SAVED))
    is_cheap = evaluations >= SETTINGS.many_evaluations
    size = int(np.clip(SETTINGS.most_values / prior.dim, DRAWS, SETTINGS.pool))
    size, state = draws or (size if is_cheap else DRAWS), None
    with suppress(Exhausted), whole.within(SETTINGS.running_share):
        if (state := _resumed(saved, target)) is None:
            starts = find_starts(target, SETTINGS.chains[is_cheap], rng, guesses)
            if not starts:
                raise InputError("no values were found under which all groups have a likelihood")
            state = _Progress([ModeRun.of(each, target, rng) for each in starts], rng, whole.spent)
        _run(state, target, size, saved, is_brief=draws is not None)
    if state is None or not all(each.trace for each in state.runs):
        return _unfinished(whole, rng)
    return _fit(state.runs, target, size, state.rng)


def _resumed(saved: Checkpoint, target: GroupedTarget) -> _Progress | None:
    state = saved.load()
    if not isinstance(state, _Progress) or state.spent > target.whole.limit:
        return None
    for chains in (each.chains for each in state.runs):
        if chains.phi.shape[1:] != target.shape or not np.allclose(
            target(chains.population, chains.phi), chains.log_likelihood, rtol=1e-9, atol=1e-6
        ):
            return None
    target.whole.spent = state.spent
    return state


def _run(
    state: _Progress, target: GroupedTarget, size: int, saved: Checkpoint, is_brief: bool
) -> None:
    whole = target.whole
    for _ in range(_MOST_ROUNDS):
        is_ample = whole.spent > SETTINGS.usual_share * whole.limit
        left = [
            each
            for each in state.runs
            if each.held < size
            or not (is_brief or each.has_converged(target, 0 if is_ample else SETTINGS.effective))
        ]
        if saved.is_due or not left or whole.spent > 0.8 * whole.limit:
            state.spent = whole.spent
            saved.save(state)
        if not left:
            return
        for each in left:
            each.advance(_confined(target, state.runs, each), size, state.rng)
        whole.report(f"the chains have made {left[0].sweeps:,} sweeps")


def _fit(
    runs: list[ModeRun], target: GroupedTarget, size: int, rng: np.random.Generator
) -> HierarchyFit:
    whole, findings = target.whole, []
    samples, evidence, error = _weighed(runs, target, rng), None, None
    if samples:
        masses = np.array([each.log_evidence for each in samples])
        shares = special.softmax(masses)
        errors = shares * [each.error for each in samples]
        evidence, error = float(special.logsumexp(masses)), float(np.linalg.norm(errors))
        if samples[shares.argmax()].effective < SETTINGS.fewest_for_evidence:
            evidence = error = None
        findings += _second_opinion(runs, samples, shares, target)
    else:
        shares = np.eye(len(runs))[0]
        message = "The run reached its limit before the chains' last test."
        findings.append(Finding("budget", "doubtful", message, ADVICE))

    kept = np.flatnonzero(shares >= SETTINGS.least_weight)
    parts = [runs[k].draws(target) for k in kept]
    total = min(size, *(len(part) / shares[k] for k, part in zip(kept, parts, strict=True)))
    counts = np.diff(np.round(np.cumsum([0, *shares[kept]]) / shares[kept].sum() * int(total)))
    parts = [part.thinned(int(n), rng) for part, n in zip(parts, counts, strict=True)]
    chain = np.concatenate([part.chain for part in parts])
    order = np.argsort(chain, kind="stable")
    theta = np.concatenate([part.theta for part in parts])[order]
    checks = [runs[k].findings(target) for k in kept[np.argsort(-shares[kept])]]
    findings += max(checks, key=lambda own: any(each.is_fault for each in own))

    def more(n: int, rng: np.random.Generator) -> Floats:
        unlimited = replace(target, whole=replace(whole, limit=np.inf, deadline=None))
        counts = zip(kept, rng.multinomial(n, shares[kept] / shares[kept].sum()), strict=True)
        return np.concatenate(
            [
                runs[k].more(_confined(unlimited, runs, runs[k]), count, rng)
                for k, count in counts
                if count
            ]
        )

    density = None
    if evidence is not None:
        density = partial(posterior_log_density, whole.prior, whole.log_likelihood, evidence)
    details = {
        "likelihood_evaluations": whole.spent,
        "chains": sum(len(runs[k].chains.u) for k in kept),
        "sweeps": max(runs[k].sweeps for k in kept),
        "mode_weights": shares[kept].tolist(),
        "draws_from": "Markov chains",
    }
    pool = Pool(theta, more, density, chain[order])
    fit = Fit(pool, evidence, error, (*findings, *[CUT_SHORT] * whole.cut_short), details=details)
    heaviest = rng.permutation(parts[shares[kept].argmax()].theta[:: 1 + len(theta) // DRAWS])
    centres = np.array([each.central for each in runs])
    return HierarchyFit(fit, theta, heaviest, runs[shares.argmax()].chains.surrogate, centres)


def _confined(target: GroupedTarget, runs: list[ModeRun], run: ModeRun) -> GroupedTarget:
    return replace(target, modes=tuple(each.shape for each in runs), own=runs.index(run))


def _weighed(
    runs: list[ModeRun], target: GroupedTarget, rng: np.random.Generator
) -> list[WeightedParticles]:
    """An importance sample of each run's region; none if the limit does not allow it."""
    samples, whole = [], target.whole
    with suppress(Exhausted):
        for k, run in enumerate(runs):
            budget = SETTINGS.evidence_share * run.spent * (1 if len(runs) == 1 else 4)
            budget = min(budget, 0.8 * (whole.limit - whole.spent) / (len(runs) - k))
            source, surrogate = defended([run.pcn.proposal], []), run.chains.surrogate
            own = _confined(target, runs, run)
            samples.append(weigh_populations(own, surrogate, source, run.central, budget, rng))
    is_whole = len(samples) == len(runs) and any(each.effective for each in samples)
    return samples if is_whole else []


def _second_opinion(
    runs: list[ModeRun], samples: list[WeightedParticles], shares: Floats, target: GroupedTarget
) -> list[Finding]:
    findings, k = [], int(shares.argmax())
    if samples[k].effective >= SETTINGS.fewest_weighted:
        alive, drawn = samples[k][samples[k].log_weights > -np.inf], runs[k].draws(target)
        chains = Run(drawn.u, None, runs[k].effective(target))
        names = target.hierarchy.population_names
        findings.append(agreement([chains, Run(alive.u, alive.log_weights)], names, ADVICE))
    errors = shares * [each.error for each in samples]
    error = np.linalg.norm((np.eye(len(runs)) - shares[:, None]) * errors, axis=1).max()
    if len(runs) > 1 and samples[k].effective < SETTINGS.fewest_for_evidence:
        error = 0.5
    if error > SETTINGS.weight_error:
        message = f"The population has several modes, whose weights are known only to ±{error:.2f}."
        findings.append(Finding("modes", "doubtful", message, ADVICE, {"error": float(error)}))
    return findings


def _unfinished(whole: Target, rng: np.random.Generator) -> HierarchyFit:
    message = (
        f"The search stopped after {whole.spent:,} likelihoods, before it reached the posterior. "
        "The draws are the prior's."
    )
    findings = (Finding("agreement", "failed", message, ADVICE), *[CUT_SHORT] * whole.cut_short)
    pool = Pool(whole.prior.sample(DRAWS, rng), whole.prior.sample)
    fit = Fit(pool, findings=findings, details={"likelihood_evaluations": whole.spent})
    return HierarchyFit(fit, pool.theta, pool.theta)
