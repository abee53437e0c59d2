"""The posterior of any batched likelihood, with its evidence and the checks on both.

Two ensembles of chains start apart (`starts.py`) and adapt (`ensemble.py`) until they agree with
each other, and with themselves when they were half as old. A last test gives the draws
(`final_draws.py`); if it fails, they adapt on.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.priors import Prior
from posterity.results import CUT_SHORT, Finding, Fit, Pool
from posterity.samplers import final_draws
from posterity.samplers.agreement import EVIDENCE_TOLERANCE
from posterity.samplers.checkpoint import Checkpoint
from posterity.samplers.diagnostics import ADVICE
from posterity.samplers.ensemble import Ensemble, Snapshot
from posterity.samplers.final_draws import Draws
from posterity.samplers.hmc import Hamiltonian
from posterity.samplers.mcmc import Travel
from posterity.samplers.mixture import StudentMixture
from posterity.samplers.modes import Modes
from posterity.samplers.particles import Particles
from posterity.samplers.pcn import CrankNicolson
from posterity.samplers.proposals import Proposal
from posterity.samplers.starts import start_ensembles
from posterity.samplers.target import Differentiator, Exhausted, RealPrior, Source, Target
from posterity.samplers.transport_map import Shear, TransportMap

FEWEST_EVALUATIONS = 500
POOL, _SMALLEST_POOL = 10_000, 600
_FEWEST_SWEEPS = 160
_MOST_ROUNDS = 100_000
_RUNNING_SHARE = 0.96
_BETWEEN_TESTS = 1.25
"""The chains grow older by this factor before a last test that they failed is repeated."""
_MOST_LEFT_OUT = 0.05
_CHAINS_FOR_HMC, _HMC_LEADS = 32, 3.0
"""Where HMC gets this many times pCN's likelihoods, a few long chains do better than many short."""
_MOST_RISE = 20
"""A limit this many times higher pays for a wider search, and loses little by starting afresh."""

log = logging.getLogger("posterity")


@dataclass(eq=False)
class _State:
    """All that a run needs in order to go on."""

    pair: list[Ensemble]
    rng: np.random.Generator
    limit: float
    """The one under which the modes were searched for."""
    spent: int = 0
    next_test: float = _FEWEST_SWEEPS


_SAVED = (
    *(_State, Ensemble, Snapshot, Particles, Modes, CrankNicolson, Hamiltonian, Travel),
    *(Proposal, StudentMixture, TransportMap, Shear),
)


def sample_posterior(
    prior: Prior,
    log_likelihood: Callable[[Floats], Floats],
    *,
    rng: np.random.Generator,
    evaluations: int = 20_000_000,
    deadline: float | None = None,
    gradient: Differentiator | None = None,
    gauss_newton: Differentiator | None = None,
    checkpoint: Path | None = None,
) -> Fit:
    """Draws, the evidence and their diagnostics, from at most `evaluations` likelihoods.

    `log_likelihood` takes (n, d) linear θ and gives n values, −∞ for a failure. With
    `gauss_newton` derivatives, the search for modes is by least squares. Without a `gradient`,
    differences stand in. A run goes on from its `checkpoint`, whose likelihoods count.
    """
    if evaluations < FEWEST_EVALUATIONS:
        raise InputError(f"simulations must be at least {FEWEST_EVALUATIONS} for this method")
    target = Target(prior, log_likelihood, evaluations, deadline, gradient, gauss_newton)
    size = int(np.clip(evaluations / 10, _SMALLEST_POOL, POOL))
    saved = Checkpoint(checkpoint, _SAVED)
    state = draws = None
    with suppress(Exhausted), target.within(_RUNNING_SHARE):
        if (state := _resumed(saved, target)) is None:
            state = _State(start_ensembles(target, rng, saved), rng.spawn(1)[0], target.limit)
        draws = _run(state, target, size, saved)
    if state is None or not all(each.history for each in state.pair):
        return _unfinished(state, target, rng)
    draws = draws or final_draws.so_far(state.pair, target, size, state.rng)
    if state.pair[0].sweeps >= _FEWEST_SWEEPS:
        doubts = _modes_left_out(state.pair, target)
        draws = replace(draws, findings=(*draws.findings, *doubts))
    return _fit(draws, state.pair, target)


def _resumed(saved: Checkpoint, target: Target) -> _State | None:
    """The saved state, if the likelihood is still the one that its chains were drawn from."""
    state = saved.load()
    if not isinstance(state, _State) or not state.spent <= target.limit <= _MOST_RISE * state.limit:
        return None
    particles = Particles.join([each.particles for each in state.pair])
    if particles.u.shape[1] != target.prior.dim or not np.allclose(
        target(particles.u), particles.log_target, rtol=1e-9, atol=1e-6
    ):
        log.warning("The likelihood has changed since the checkpoint, so the run starts afresh.")
        return None
    log.info("Resuming from a checkpoint, after %s likelihoods.", f"{state.spent:,}")
    target.spent = state.spent
    return state


def _run(state: _State, target: Target, size: int, saved: Checkpoint) -> Draws | None:
    pair = state.pair
    for _ in range(_MOST_ROUNDS):
        is_ready = pair[0].sweeps >= state.next_test and _have_settled(pair, target.prior.names)
        is_near_the_limit = target.spent > 0.85 * target.limit
        if saved.is_due or is_ready or is_near_the_limit:
            state.spent = target.spent
            saved.save(state)
        if is_ready:
            draws = final_draws.by_weights(pair, target, size, state.rng)
            draws = draws or final_draws.by_chains(pair, target, size, state.rng)
            if draws.passed:
                return draws
            state.next_test = _BETWEEN_TESTS * pair[0].sweeps
        for ensemble in pair:
            ensemble.adapt(target)
        if min(each.hmc_share for each in pair) > _HMC_LEADS:
            for ensemble in pair:
                ensemble.keep(max(len(ensemble.particles) // 2, _CHAINS_FOR_HMC))
        target.report(f"about {sum(each.late().run.size for each in pair):,.0f} effective draws")
    return None


def _have_settled(pair: list[Ensemble], names: tuple[str, ...]) -> bool:
    traces = [*(each.early() for each in pair), *(each.late() for each in pair)]
    if np.ptp([each.log_evidence for each in traces]) >= EVIDENCE_TOLERANCE:
        return False
    if final_draws.stationarity(pair).is_fault:
        return False
    return not any(each.is_fault for each in final_draws.compare(traces, traces[2:], names))


def _modes_left_out(pair: list[Ensemble], target: Target) -> tuple[Finding, ...]:
    """What the two could agree on, and still have wrong."""
    share = max(
        e.modes.share_left_out(e.pcn.proposal, e.late().log_evidence, target, e.rng) for e in pair
    )
    if share <= _MOST_LEFT_OUT:
        return ()
    message = (
        f"The search found modes that the chains leave out, with about {share:.2g} times their "
        "mass. There may be too many modes."
    )
    return (Finding("modes", "doubtful", message, "Narrow the prior.", {"share": share}),)


def _fit(draws: Draws, pair: list[Ensemble], target: Target) -> Fit:
    prior, unlimited = target.prior, replace(target, limit=np.inf, deadline=None)
    evidences = [each.late().log_evidence for each in pair]
    stand_in = pair[int(np.argmax(evidences))].pcn.proposal

    def more(n: int, rng: np.random.Generator) -> Floats:
        if draws.more is None or not draws.passed:
            return _stand_in_draws(prior, stand_in, n, rng)
        return prior.from_real(draws.more(replace(unlimited), n, rng))

    def density(theta: Floats) -> Floats:
        values = prior.log_prob(theta)
        inside = values > -np.inf
        if inside.any():
            values[inside] += target.log_likelihood(theta[inside]) - draws.log_evidence
        return values

    details = {
        "likelihood_evaluations": target.spent,
        "search_log_evidences": evidences,
        "chains": sum(len(each.particles) for each in pair),
        "sweeps": pair[0].sweeps,
        "draws_from": draws.source,
    }
    findings = (*draws.findings, CUT_SHORT) if target.cut_short else draws.findings
    pool = Pool(prior.from_real(draws.u), more, density, draws.chain)
    return Fit(pool, draws.log_evidence, draws.error, findings, details=details)


def _unfinished(state: _State | None, target: Target, rng: np.random.Generator) -> Fit:
    """Whatever the search had reached, so that the user sees where it was going."""
    prior = target.prior
    reached: Source = RealPrior(prior) if state is None else state.pair[0].pcn.proposal
    message = (
        f"The search stopped after {target.spent:,} likelihoods, before it reached the posterior. "
        "The draws only show where it was."
    )
    findings = (Finding("agreement", "failed", message, ADVICE), *[CUT_SHORT] * target.cut_short)

    def more(n: int, rng: np.random.Generator) -> Floats:
        return _stand_in_draws(prior, reached, n, rng)

    details = {"likelihood_evaluations": target.spent}
    return Fit(Pool(more(POOL, rng), more), findings=findings, details=details)


def _stand_in_draws(prior: Prior, source: Source, n: int, rng: np.random.Generator) -> Floats:
    """For a run that did not pass, and that cannot afford better ones."""
    theta = np.empty((0, prior.dim))
    for _ in range(1000):
        u = source.sample(n, rng)
        batch = prior.from_real(u[np.isfinite(u).all(axis=1)])
        theta = np.concatenate([theta, batch[prior.log_prob(batch) > -np.inf]])
        if len(theta) >= n:
            break
    return theta[:n]
