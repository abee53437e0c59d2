"""From two ensembles that agree to the posterior's draws, by a test that they could still fail.

Where importance weights are efficient they give the draws: they do not depend on any chain's
mixing, and restore the tails that all chains visit too seldom. Otherwise each ensemble moves on
under the other's mixture, now fixed, since one that was fitted to its own chains biases them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from posterity.arrays import Floats
from posterity.results import Finding
from posterity.samplers.agreement import EVIDENCE_TOLERANCE, Run, agreement
from posterity.samplers.diagnostics import ADVICE, between_chains, convergence
from posterity.samplers.ensemble import Ensemble, TraceSegment
from posterity.samplers.importance import (
    LEAST_EFFICIENCY,
    enlarged,
    parted,
    resampled_in_order,
    truncated,
    weigh,
)
from posterity.samplers.particles import WeightedParticles
from posterity.samplers.proposals import Proposal, defended, fit_proposal
from posterity.samplers.target import Target
from posterity.samplers.weights import pareto_k

_Ordered = tuple[Floats, NDArray[np.intp]]


@dataclass(frozen=True)
class DrawSettings:
    most_rhat_of_chains: float = 1.2
    """Between single chains, which are many and short. Each must cross most of the posterior."""
    least_spacing: int = 10
    """Sweeps between the last test's states, so that most have moved."""
    spacing_share: float = 0.03
    """Or this share of the sweeps so far, as chains that took long to settle mix slowly."""
    most_gain: float = 0.05
    """Of the log evidence. About that share of the mass may then still be missing."""
    most_refits: int = 3
    """Of the importance sampler's proposal. Later ones seldom gain."""
    good_efficiency: float = 0.5
    """With it, a refit would cost more than it could save."""
    effective_per_draw: float = 1.5
    """Effective weighted draws for each one that is kept, so that few are copies."""


SETTINGS = DrawSettings()


@dataclass(frozen=True, eq=False)
class Draws:
    """Distinct draws of u in their order, the chain of each, and the verdict on them."""

    u: Floats
    chain: NDArray[np.intp]
    log_evidence: float
    error: float
    findings: tuple[Finding, ...]
    source: str
    more: Callable[[Target, int, np.random.Generator], Floats] | None = None

    @property
    def passed(self) -> bool:
        return not any(finding.is_fault for finding in self.findings)


def compare(
    traces: list[TraceSegment], long: list[TraceSegment], names: tuple[str, ...]
) -> tuple[Finding, ...]:
    """Whether all the traces agree, and whether the chains mix within the `long` ones."""
    between = np.max([between_chains(each.u) for each in long], axis=0)
    rhat = float(1 / np.sqrt(max(1 - between.max(), 1e-6)))
    values = {"rhat_of_chains": rhat}
    message = f"Each chain crosses the posterior (R-hat between single chains {rhat:.2f})."
    mixing = Finding("mixing", "passed", message, values=values)
    if rhat > SETTINGS.most_rhat_of_chains or min(each.u.shape[1] for each in long) < 2:
        message = (
            f"The chains have not yet crossed the range of {names[between.argmax()]} "
            f"(R-hat between single chains {rhat:.2f})."
        )
        mixing = Finding("mixing", "doubtful", message, ADVICE, values)
    return agreement([each.run for each in traces], names, ADVICE), mixing


def stationarity(pair: list[Ensemble]) -> Finding:
    """Whether the chains have stopped finding mass. Two ensembles that both lack a tail agree.

    The evidence of chains that fill a tail approaches its limit about as 1 / time. So what it has
    gained since they were half as old is about what is still missing.
    """
    early, late = [each.early() for each in pair], [each.late() for each in pair]
    gains = np.array([b.log_evidence - a.log_evidence for a, b in zip(early, late, strict=True)])
    return evidence_gain_finding(float(gains.mean()))


def evidence_gain_finding(gain: float, error: float = 0.0) -> Finding:
    values = {"evidence_gain": gain}
    if gain <= max(SETTINGS.most_gain, error):
        return Finding(
            "stationarity", "passed", "The chains have stopped spreading.", values=values
        )
    message = (
        f"The chains are still spreading: the log evidence has risen by {gain:.2f} since "
        "they were half as old. The tails are too short."
    )
    return Finding("stationarity", "doubtful", message, ADVICE, values)


def by_weights(
    pair: list[Ensemble], target: Target, size: int, rng: np.random.Generator
) -> Draws | None:
    """Adaptive importance sampling from the chains' mixtures; None if it is not efficient."""
    traces, names = [each.late() for each in pair], target.prior.names
    close, pilot_size = [each.pcn.proposal for each in pair], max(size // 2, 200)
    guards = [each.modes.proposal() for each in pair if len(each.modes)]
    proposal = defended(close, guards)
    pilot = weigh(proposal, target, pilot_size, rng)
    seen = [pilot]
    for _ in range(SETTINGS.most_refits):
        if (
            not pilot.efficiency >= LEAST_EFFICIENCY / 4
            or pilot.efficiency > SETTINGS.good_efficiency
        ):
            break
        u = np.concatenate([each.particles.u for each in seen])
        log_weights = np.concatenate([truncated(each) for each in seen])
        refitted = fit_proposal(u, log_weights, rng, 32, 20)
        candidate = defended([*close, refitted, refitted], guards)
        seen.append(weigh(candidate, target, pilot_size, rng))
        is_better = seen[-1].efficiency > 1.15 * pilot.efficiency
        has_found_more = seen[-1].log_evidence > pilot.log_evidence + 2 * pilot.error
        if not (is_better or has_found_more):
            break
        proposal, pilot = candidate, seen[-1]
    if pilot.efficiency < LEAST_EFFICIENCY:
        return None
    sample = enlarged(pilot, proposal, target, SETTINGS.effective_per_draw * size, rng)
    if sample.efficiency < LEAST_EFFICIENCY or not sample.has_sound_weights:
        return None

    def draw(
        sample: WeightedParticles, target: Target, n: int, rng: np.random.Generator
    ) -> _Ordered:
        u, parents = resampled_in_order(sample, n + n // 50 + 5, rng)
        u, rows = parted(u, close[0], target, rng)
        return _at_most(n, u, parents[rows], rng)

    def more(target: Target, n: int, rng: np.random.Generator) -> Floats:
        count = int(SETTINGS.effective_per_draw * n / sample.efficiency) + pilot_size
        return draw(weigh(proposal, target, count, rng), target, n, rng)[0]

    u, chain = draw(sample, target, min(size, int(sample.effective)), rng)
    alive = sample.log_weights > -np.inf
    weighted = Run(
        sample.particles.u[alive],
        sample.log_weights[alive],
        None,
        sample.log_evidence,
        sample.error,
    )
    findings = (
        agreement([*(each.run for each in traces), weighted], names, ADVICE),
        stationarity(pair),
        _weights_finding(sample),
        convergence(u, names),
    )
    return Draws(u, chain, sample.log_evidence, sample.error, findings, "importance sampling", more)


def by_chains(pair: list[Ensemble], target: Target, size: int, rng: np.random.Generator) -> Draws:
    """The chains' states under each other's mixture."""
    settled = stationarity(pair)
    late, final = [each.late() for each in pair], _under_each_others_mixture(pair, target, size)
    findings = (*compare([*late, *final], late, target.prior.names), settled)

    def more(target: Target, n: int, rng: np.random.Generator) -> Floats:
        fresh = [each.branch(rng) for each in pair]
        return _ordered(_under_each_others_mixture(fresh, target, n), pair, target, n, rng)[0]

    return replace(_from_traces(pair, [*late, *final], findings, target, size, rng), more=more)


def so_far(pair: list[Ensemble], target: Target, size: int, rng: np.random.Generator) -> Draws:
    """The latest states of chains that the limit has stopped. They never pass."""
    traces = [*(each.early() for each in pair), *(each.late() for each in pair)]
    findings = (*compare(traces, traces[2:], target.prior.names), stationarity(pair))
    draws = _from_traces(pair, traces, findings, target, size, rng)
    if not draws.passed:
        return draws
    message = "The run reached its limit before the chains' last test."
    return replace(
        draws, findings=(*draws.findings, Finding("budget", "doubtful", message, ADVICE))
    )


def _from_traces(
    pair: list[Ensemble],
    traces: list[TraceSegment],
    findings: tuple[Finding, ...],
    target: Target,
    size: int,
    rng: np.random.Generator,
) -> Draws:
    """The draws are from the last two traces."""
    evidences = np.array([each.log_evidence for each in traces])
    # Where the two disagree, the lighter has missed something.
    kept = np.flatnonzero(evidences[-2:] >= evidences[-2:].max() - 4 * EVIDENCE_TOLERANCE)
    u, chain = _ordered([traces[k - 2] for k in kept], [pair[k] for k in kept], target, size, rng)
    findings += (convergence(u, target.prior.names),)
    log_evidence, error = float(evidences[-2:][kept].mean()), float(evidences.std(ddof=1))
    return Draws(u, chain, log_evidence, error, findings, "Markov chains")


def _under_each_others_mixture(
    pair: list[Ensemble], target: Target, size: int
) -> list[TraceSegment]:
    """At least `size` states."""
    traces = []
    for ensemble, other in zip(pair, pair[::-1], strict=True):
        start, snapshots = ensemble.sweeps, 1 + int(0.55 * size / len(ensemble.particles))
        spacing = (
            max(SETTINGS.least_spacing, int(SETTINGS.spacing_share * start))
            * 10
            // max(snapshots - 1, 10)
        )
        ensemble.move(target, other.pcn.proposal, snapshots * max(spacing, 2), max(spacing, 2))
        traces.append(ensemble.trace(start))
    return traces


def _ordered(
    traces: list[TraceSegment],
    pair: list[Ensemble],
    target: Target,
    size: int,
    rng: np.random.Generator,
) -> _Ordered:
    chains = [chain for each in traces for chain in each.u]
    return distinct_in_order(chains, pair[0].pcn.proposal, target, size, rng)


def distinct_in_order(
    chains: list[Floats], proposal: Proposal, target: Target, size: int, rng: np.random.Generator
) -> _Ordered:
    """Up to `size` states, chain after chain, with the repeats nudged apart; and their chains."""
    chain = np.repeat(np.arange(len(chains)), [len(each) for each in chains])
    u, chain = _at_most(size + size // 20 + 10, np.concatenate(chains), chain, rng)
    u, rows = parted(u, proposal, target, rng)
    return _at_most(size, u, chain[rows], rng)


def _at_most(n: int, u: Floats, chain: NDArray[np.intp], rng: np.random.Generator) -> _Ordered:
    rows = np.sort(rng.permutation(len(u))[:n])
    return u[rows], chain[rows]


def _weights_finding(sample: WeightedParticles) -> Finding:
    k = pareto_k(sample.log_weights)
    values = {"effective_size": sample.effective, "efficiency": sample.efficiency, "pareto_k": k}
    facts = f"{sample.effective:,.0f} effective draws, Pareto k {k:.2f}"
    return Finding("weights", "passed", f"The importance weights are sound ({facts}).", "", values)
