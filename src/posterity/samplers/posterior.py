"""The posterior of any batched likelihood, with its evidence and the checks on both.

Two ensembles of chains start apart (`starts.py`) and adapt (`ensemble.py`) until they agree with
each other, and with themselves when they were half as old. A last test gives the draws
(`ensemble_draws.py`); if it fails, they adapt on. If their mixtures fit badly, a few long chains
take over (`adaptive_hmc.py`), until their trace passes its tests (`hmc_draws.py`).
"""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.mixture import StudentMixture
from posterity.priors import Prior
from posterity.rejection import accepted_batches
from posterity.results import CUT_SHORT, Finding, Fit, Pool
from posterity.samplers import ensemble_draws, hmc_draws
from posterity.samplers.adaptive_hmc import LongChains
from posterity.samplers.agreement import EVIDENCE_TOLERANCE
from posterity.samplers.annealing import Annealing
from posterity.samplers.block_gibbs import BlockJumps, JumpBlock
from posterity.samplers.checkpoint import Checkpoint
from posterity.samplers.diagnostics import ADVICE
from posterity.samplers.ensemble import Ensemble, Snapshot
from posterity.samplers.ensemble_draws import Draws
from posterity.samplers.enumeration import enumerated_posterior
from posterity.samplers.global_jumps import GlobalJumps
from posterity.samplers.hmc import Hamiltonian
from posterity.samplers.mcmc import Travel
from posterity.samplers.metric import Metric
from posterity.samplers.modes import Modes
from posterity.samplers.particles import Particles
from posterity.samplers.pcn import CrankNicolson
from posterity.samplers.proposals import Proposal
from posterity.samplers.starts import start_ensembles
from posterity.samplers.surrogate import NeuralSurrogate, SurrogateTraining
from posterity.samplers.surrogate_hmc import SurrogateHamiltonian
from posterity.samplers.surrogate_learning import SurrogateLearner
from posterity.samplers.target import (
    Differentiator,
    Exhausted,
    RealPrior,
    Source,
    Target,
    posterior_log_density,
)
from posterity.samplers.transport_map import Shear, TransportMap
from posterity.samplers.warp import Warp

FEWEST_EVALUATIONS = 500
_MOST_ROUNDS, _MOST_SWEEPS = 100_000, 10_000_000

log = logging.getLogger("posterity")


@dataclass(frozen=True)
class SamplerSettings:
    pool: int = 10_000
    """The draws that a posterior holds."""
    smallest_pool: int = 600
    """Under a low limit. It can still show 400 effective draws."""
    fewest_sweeps: int = 120
    """Of the ensembles before any test, so that the long steps have had their turn."""
    running_share: float = 0.96
    """Of the limit. The rest pays for the draws of a run that does not finish."""
    between_tests: float = 1.25
    """The chains grow older by this factor before a last test that they failed is repeated."""
    most_left_out: float = 0.05
    """The share of the mass that may lie in modes without chains."""
    most_search_gap: float = 5.0
    """In nats. Searches that end further apart have not found the same peak."""
    many_parameters: int = 40
    """With more, pCN needs a mixture that fits, and its jump distance overstates its mixing."""
    good_fit: float = 0.6
    """The acceptance rate of independent draws that shows such a fit."""
    first_judged: int = 80
    """The sweeps that the mixture gets to reach it."""
    slow: float = 0.035
    """Effective draws of pCN for the cost of a gradient, below which HMC does better."""
    short_run: int = 300_000
    """About the fewest gradients that HMC takes. Ensembles may spend as much before they yield."""
    long_run: int = 1_000_000
    """What it takes on a hard posterior. With less left, the ensembles have the better chance."""
    most_rise: int = 20
    """A limit this many times higher pays for a wider search, and loses little by starting
    afresh."""


SETTINGS = SamplerSettings()


@dataclass(eq=False)
class _State:
    """All that a run needs in order to go on."""

    pair: list[Ensemble]
    rng: np.random.Generator
    limit: float
    """The one under which the modes were searched for."""
    search_gap: float
    """Between the best values of the two searches."""
    spent: int = 0
    next_test: float = SETTINGS.fewest_sweeps
    chains: LongChains | None = None


_SAVED = (
    *(_State, Ensemble, Snapshot, Particles, Modes, CrankNicolson, Travel),
    *(LongChains, Hamiltonian, Metric, BlockJumps, JumpBlock, GlobalJumps, Annealing),
    *(Proposal, StudentMixture, TransportMap, Shear, Warp),
    *(SurrogateHamiltonian, SurrogateLearner, NeuralSurrogate),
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
    training: SurrogateTraining | None = None,
    counterparts: Sequence[Sequence[int]] = (),
    checkpoint: Path | None = None,
) -> Fit:
    """Draws, the evidence and their diagnostics, from at most `evaluations` likelihoods.

    `log_likelihood` takes (n, d) linear θ and gives n values, −∞ for a failure. With
    `gauss_newton` derivatives, the search for modes is by least squares. Without a `gradient`,
    differences stand in. With `training`, a surrogate may stand in for a costly gradient. A run
    goes on from its `checkpoint`, whose likelihoods count.
    """
    if evaluations < FEWEST_EVALUATIONS:
        raise InputError(f"simulations must be at least {FEWEST_EVALUATIONS} for this method")
    if whole := enumerated_posterior(prior, log_likelihood, rng, evaluations, deadline):
        return whole
    target = Target(
        prior, log_likelihood, evaluations, deadline, gradient, gauss_newton, training, counterparts
    )
    size = int(np.clip(evaluations / 10, SETTINGS.smallest_pool, SETTINGS.pool))
    saved = Checkpoint(checkpoint, _SAVED)
    state = draws = None
    with suppress(Exhausted), target.within(SETTINGS.running_share):
        if (state := _resumed(saved, target)) is None:
            pair, gap = start_ensembles(target, rng, saved)
            state = _State(pair, rng.spawn(1)[0], target.limit, gap)
        draws = None if state.chains else _run_ensembles(state, target, size, saved)
        draws = draws or _run_long_chains(state, target, size, saved)
    if state is None or not all(each.history for each in state.pair):
        return _unfinished(state, target, rng)
    if state.chains and not state.chains.global_jumps.works:
        state.chains = None
    if draws is None and state.chains:
        draws = hmc_draws.from_trace(state.chains, target, size, state.rng)
    draws = draws or ensemble_draws.so_far(state.pair, target, size, state.rng)
    if state.chains or state.pair[0].sweeps >= SETTINGS.fewest_sweeps:
        doubts = _modes_left_out(state, draws.log_evidence, target)
        draws = replace(draws, findings=(*draws.findings, *doubts))
    draws = replace(draws, findings=(*_unconfirmed_peak(state.search_gap), *draws.findings))
    return _fit(draws, state, target)


def _resumed(saved: Checkpoint, target: Target) -> _State | None:
    """The saved state, if the likelihood is still the one that its chains were drawn from."""
    state = saved.load()
    if (
        not isinstance(state, _State)
        or not state.spent <= target.limit <= SETTINGS.most_rise * state.limit
    ):
        return None
    if state.search_gap > SETTINGS.most_search_gap and target.limit > state.limit:
        return None  # The higher limit is better spent on a longer search.
    particles = Particles.join([each.particles for each in state.pair])
    if particles.u.shape[1] != target.prior.dim or not np.allclose(
        target(particles.u), particles.log_target, rtol=1e-9, atol=1e-6
    ):
        log.warning("The likelihood has changed since the checkpoint, so the run starts afresh.")
        return None
    log.info("Resuming from a checkpoint, after %s likelihoods.", f"{state.spent:,}")
    target.spent = state.spent
    return state


def _run_ensembles(state: _State, target: Target, size: int, saved: Checkpoint) -> Draws | None:
    """Draws that pass, or None once long chains would do better."""
    pair = state.pair
    for _ in range(_MOST_ROUNDS):
        is_ready = pair[0].sweeps >= state.next_test and _have_settled(pair, target.prior.names)
        is_near_the_limit = target.spent > 0.85 * target.limit
        if saved.is_due or is_ready or is_near_the_limit:
            state.spent = target.spent
            saved.save(state)
        if is_ready:
            draws = ensemble_draws.by_weights(pair, target, size, state.rng)
            draws = draws or ensemble_draws.by_chains(pair, target, size, state.rng)
            if draws.passed:
                return draws
            state.next_test = SETTINGS.between_tests * pair[0].sweeps
        if _needs_long_chains(pair, target):
            break
        for ensemble, other in zip(pair, pair[::-1], strict=True):
            ensemble.adapt(target, other.pcn.proposal)
        target.report(f"about {sum(each.late().run.size for each in pair):,.0f} effective draws")
    return None


def _needs_long_chains(pair: list[Ensemble], target: Target) -> bool:
    sweeps, cost = pair[0].sweeps, target.least_gradient_cost
    if sweeps < SETTINGS.first_judged:
        return False
    if target.prior.dim > SETTINGS.many_parameters:
        return max(each.pcn.independent_share for each in pair) < SETTINGS.good_fit
    if sweeps < SETTINGS.fewest_sweeps or target.limit - target.spent < SETTINGS.long_run * cost:
        return False
    is_slow = min(each.efficiency() for each in pair) * cost < SETTINGS.slow
    return is_slow or sweeps * sum(len(each.particles) for each in pair) > SETTINGS.short_run * cost


def _run_long_chains(state: _State, target: Target, size: int, saved: Checkpoint) -> Draws | None:
    if state.chains is None:
        seeds = np.concatenate([each.recent() for each in state.pair])
        starts = [each.particles for each in state.pair]
        state.chains = LongChains.of(starts, seeds, target, state.rng)
    chains, names, is_saved = state.chains, target.prior.names, False
    for _ in range(_MOST_SWEEPS):
        is_ready, is_near_the_limit = False, target.spent > 0.9 * target.limit
        if chains.sweeps >= chains.next_refit and chains.global_jumps.works:
            findings = hmc_draws.chain_findings(chains, names)
            is_precise = not hmc_draws.evidence_finding(chains).is_fault
            is_ready = is_precise and not any(each.is_fault for each in findings)
            has_mixed = not findings[0].is_fault
            chains.global_jumps.wants_evidence = has_mixed and not is_precise
        if saved.is_due or is_ready or (is_near_the_limit and not is_saved):
            state.spent, is_saved = target.spent, is_near_the_limit
            saved.save(state)
        if is_ready and (draws := hmc_draws.from_trace(chains, target, size, state.rng)).passed:
            return draws
        chains.advance(target, state.rng)
        target.report(f"about {chains.effective:,.0f} effective draws")
    return None


def _have_settled(pair: list[Ensemble], names: tuple[str, ...]) -> bool:
    traces = [*(each.early() for each in pair), *(each.late() for each in pair)]
    if np.ptp([each.log_evidence for each in traces]) >= EVIDENCE_TOLERANCE:
        return False
    if ensemble_draws.stationarity(pair).is_fault:
        return False
    return not any(each.is_fault for each in ensemble_draws.compare(traces, traces[2:], names))


def _unconfirmed_peak(gap: float) -> tuple[Finding, ...]:
    """Jumps carry all chains to the better peak, so their agreement would not show this."""
    if gap <= SETTINGS.most_search_gap:
        return ()
    message = (
        f"Two searches for the best fit ended {gap:,.0f} apart in log density. Only one found the "
        "peak that the draws describe, so a higher one may have been missed."
    )
    return (Finding("search", "doubtful", message, ADVICE, {"gap": gap}),)


def _modes_left_out(state: _State, log_evidence: float, target: Target) -> tuple[Finding, ...]:
    """What the two could agree on, and still have wrong."""
    share = max(
        each.modes.share_left_out(_proposal(state, each), log_evidence, target, each.rng)
        for each in state.pair
    )
    if share <= SETTINGS.most_left_out:
        return ()
    message = (
        f"The search found modes that the chains leave out, with about {share:.2g} times their "
        "mass. There may be too many modes."
    )
    return (Finding("modes", "doubtful", message, "Narrow the prior.", {"share": share}),)


def _proposal(state: _State, ensemble: Ensemble) -> Proposal:
    """The latest fit to the ensemble's draws, or to those of the chains that took over."""
    return state.chains.proposal if state.chains else ensemble.pcn.proposal


def _fit(draws: Draws, state: _State, target: Target) -> Fit:
    pair, movers = state.pair, [state.chains] if state.chains else state.pair
    prior, unlimited = target.prior, replace(target, limit=np.inf, deadline=None)
    evidences = [each.late().log_evidence for each in pair]
    stand_in = _proposal(state, pair[int(np.argmax(evidences))])

    def more(n: int, rng: np.random.Generator) -> Floats:
        if draws.more is None or not draws.passed:
            return _stand_in_draws(prior, stand_in, n, rng)
        return prior.from_real(draws.more(replace(unlimited), n, rng))

    density = partial(posterior_log_density, prior, target.log_likelihood, draws.log_evidence)
    details = {
        "likelihood_evaluations": target.spent,
        "search_log_evidences": evidences,
        "chains": sum(len(each.particles) for each in movers),
        "sweeps": movers[0].sweeps,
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
    return Fit(Pool(more(SETTINGS.pool, rng), more), findings=findings, details=details)


def _stand_in_draws(prior: Prior, source: Source, n: int, rng: np.random.Generator) -> Floats:
    """For a run that did not pass, and that cannot afford better ones."""

    def propose(size: int) -> Floats:
        u = source.sample(size, rng)
        theta = prior.from_real(u[np.isfinite(u).all(axis=1)])
        return theta[prior.log_prob(theta) > -np.inf]

    return np.concatenate([*accepted_batches(propose, n, most=1000 * n)])[:n]
