"""The draws of adaptive HMC, its evidence, and the tests of its convergence."""

from copy import deepcopy
from dataclasses import dataclass

import numpy as np
from scipy import special

from posterity.arrays import Floats
from posterity.results import Finding
from posterity.samplers.adaptive_hmc import LongChains
from posterity.samplers.agreement import Run, agreement
from posterity.samplers.diagnostics import ADVICE, between_chains, convergence
from posterity.samplers.ensemble_draws import Draws, distinct_in_order, evidence_gain_finding
from posterity.samplers.global_jumps import GlobalJumps
from posterity.samplers.target import Target


@dataclass(frozen=True)
class ConvergenceTestSettings:
    fewest_effective: int = 500
    """By the scatter of the chains' means, which a single chain that is stuck makes large."""
    fewest_draws: int = 4200
    """Enough for the summaries and the plots, which would otherwise each run the chains on."""
    fewest_sweeps: int = 50
    """Jumps mix young chains within the part that they know, before trajectories find the rest.
    Shortened trajectories count in part."""
    false_drifts: float = 0.05
    """A false alarm only costs a further round."""
    harmless_drift: float = 0.05
    """In standard deviations. A smaller one matters to no summary, however sure it is."""
    largest_error: float = 0.15
    """Of the log evidence, so that two runs seldom differ by half a nat."""


SETTINGS = ConvergenceTestSettings()


def chain_findings(chains: LongChains, names: tuple[str, ...]) -> tuple[Finding, ...]:
    """Whether they mix, have stopped drifting, and agree between their two origins."""
    trace, labels = chains.trace, (*names, "the log density")
    between = between_chains(trace)
    halves = np.split(np.arange(len(trace)), 2)
    runs = [
        Run(
            np.concatenate(trace[half, :, :-1]),
            None,
            len(half) / between.max(),
            *chains.global_jumps.evidence(half),
        )
        for half in halves
    ]
    return (
        _mixing(between, len(trace), labels),
        _stationarity(chains, labels),
        agreement(runs, names, ADVICE),
    )


def evidence_finding(chains: LongChains) -> Finding:
    error = chains.global_jumps.evidence()[1]
    message = f"Bridge sampling gives the log evidence to within {error:.2f}."
    if error <= SETTINGS.largest_error:
        return Finding("evidence", "passed", message, values={"error": error})
    message += " That is too rough to show that each mode has its weight."
    return Finding("evidence", "doubtful", message, ADVICE, {"error": error})


def from_trace(chains: LongChains, target: Target, size: int, rng: np.random.Generator) -> Draws:
    """Up to `size` states. A short trace is repeated in place, so its effective size stays true."""
    names, trace = target.prior.names, chains.trace[..., :-1]
    held = trace.shape[0] * trace.shape[1]
    size = min(size, max(held, SETTINGS.fewest_draws))
    trace = np.repeat(trace, -(-size // held), axis=1)
    u, chain = distinct_in_order(list(trace), chains.proposal, target, size, rng)
    findings = (*chain_findings(chains, names), evidence_finding(chains), convergence(u, names))

    def more(target: Target, n: int, rng: np.random.Generator) -> Floats:
        fresh = deepcopy(chains)
        fresh.states, fresh.spacing, fresh.global_jumps = [], 1, GlobalJumps()
        for _ in range(1 + int((1.1 * n + 10) / len(fresh.particles))):
            fresh.sweep(target, rng)
        # The starts may be among the draws already, so their repeats are nudged too.
        states = np.concatenate([chains.particles.u[:, None], fresh.trace[..., :-1]], axis=1)
        u, chain = distinct_in_order(list(states), chains.proposal, target, states.size, rng)
        return rng.permutation(u[1:][chain[1:] == chain[:-1]])[:n]

    findings += (_divergences(chains),)
    level, error = chains.global_jumps.evidence()
    return Draws(u, chain, level, error, findings, "Hamiltonian Monte Carlo", more)


def _mixing(between: Floats, count: int, labels: tuple[str, ...]) -> Finding:
    rhat, effective = float(1 / np.sqrt(max(1 - between.max(), 1e-6))), count / between.max()
    values = {"rhat_of_chains": rhat, "effective_size": float(effective)}
    facts = f"R-hat between single chains {rhat:.2f}, about {effective:,.0f} effective draws"
    if effective >= SETTINGS.fewest_effective:
        return Finding(
            "mixing", "passed", f"Each chain crosses the posterior ({facts}).", "", values
        )
    message = f"The chains have not yet crossed the range of {labels[between.argmax()]} ({facts})."
    return Finding("mixing", "doubtful", message, ADVICE, values)


def _stationarity(chains: LongChains, labels: tuple[str, ...]) -> Finding:
    """The evidence adds up what is gained in all directions, each too little to show as a drift."""
    # Either kind must be enough alone. Their sum would pass before a thin arm is found.
    true = chains.hmc.trajectories / len(chains.particles)
    if max(chains.age, true * chains.hmc.length if chains.learned else 0) < SETTINGS.fewest_sweeps:
        message = f"After {chains.sweeps} trajectories each, the chains may still be spreading."
        return Finding("stationarity", "doubtful", message, ADVICE)
    # Enough true trajectories fill such a part as they would without a surrogate.
    if chains.learned and chains.learned.is_learning and true < SETTINGS.fewest_sweeps:
        message = "The chains may still be filling a part that their surrogate had not learned."
        return Finding("stationarity", "doubtful", message, ADVICE)
    gained = evidence_gain_finding(*chains.global_jumps.evidence_gain())
    return gained if gained.is_fault else drift(chains.trace, labels)


def drift(trace: Floats, labels: tuple[str, ...]) -> Finding:
    """Paired t tests over the chains, of each mean and spread in the trace's two halves.

    The log density gets a test of its own: it goes on falling while any tail is being filled.
    """
    z = (trace - trace.mean(axis=(0, 1))) / np.maximum(trace.std(axis=(0, 1)), 1e-300)
    early, late = np.array_split(np.concatenate([np.abs(z), z], axis=2), 2, axis=1)
    changes = late.mean(axis=1) - early.mean(axis=1)
    levels = np.full(changes.shape[1], SETTINGS.false_drifts / changes.shape[1])
    levels[-1] = SETTINGS.false_drifts
    errors = changes.std(axis=0, ddof=1) / np.sqrt(len(z))
    chance = -special.stdtrit(len(z) - 1, levels / 2) * errors
    drifts = np.abs(changes.mean(axis=0))
    excess = drifts / np.maximum(chance, SETTINGS.harmless_drift)
    values = {"drift": float(drifts.max())}
    if excess.max() <= 1:
        return Finding("stationarity", "passed", "The chains have stopped spreading.", "", values)
    message = (
        f"The chains are still drifting: {labels[excess.argmax() % len(labels)]} has changed by "
        f"{drifts[excess.argmax()]:.2f} standard deviations. The tails may be too short."
    )
    return Finding("stationarity", "doubtful", message, ADVICE, values)


def _divergences(chains: LongChains) -> Finding:
    """They are rejected, and shorter steps go where they cannot, so alone they condemn nothing."""
    total = int(sum(each.trajectories for each in chains.kernels))
    lost = int(sum(each.divergences for each in chains.kernels))
    message = f"Of {total:,} Hamiltonian trajectories, {lost:,} diverged and were rejected."
    values = {"trajectories": total, "divergences": lost}
    return Finding("divergences", "note" if lost else "passed", message, values=values)
