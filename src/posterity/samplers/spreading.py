"""The posterior of a likelihood that is made of residuals: climb to its peaks, and spread out.

All is done twice, independently. The two sets of chains run until they agree with each other, and
with themselves when they were half as old.
"""

from contextlib import suppress

import numpy as np

from posterity.arrays import Floats
from posterity.results import Finding
from posterity.samplers.agreement import EVIDENCE_TOLERANCE, agreement
from posterity.samplers.answer import ADVICE, POOL, Answer
from posterity.samplers.chains import Chains, Stretch
from posterity.samplers.chart import straight_chart
from posterity.samplers.least_squares import LeastSquares
from posterity.samplers.survey import SizedPeaks, survey_twice
from posterity.samplers.target import Exhausted, Target

_FEWEST_CHAINS, _MOST_CHAINS = 100, 512
_FEWEST_SWEEPS = 160
_MOST_ROUNDS = 200
_MOST_MEMORY = 0.3
_MOST_LEFT_OUT = 0.05
_LEAST_SPACING, _SPACING_SHARE = 10, 0.03
_RUNNING_SHARE = 0.96

_Judged = tuple[list[Stretch], tuple[Finding, ...]]


def spread_from_peaks(target: Target, rng: np.random.Generator) -> Answer | None:
    """None if the limit is too low for this, or if the surveys are of no use."""
    count = int(min(_MOST_CHAINS, target.limit / 1000))
    if target.misfit is None or count < _FEWEST_CHAINS:
        return None
    climber, pair = LeastSquares(target, straight_chart(target.prior)), []
    size = int(min(POOL, target.limit / 50))
    verdict = None
    with suppress(Exhausted), target.within(_RUNNING_SHARE):
        surveys = survey_twice(climber, rng)
        peaks = [survey.peaks() for survey in surveys]
        pair = [Chains.around(climber, each.guide(), count, rng.spawn(1)[0]) for each in peaks]
        verdict = _run_until_agreed(pair, size) if pair else None
    if not pair or not all(chains.history for chains in pair):
        return None
    stretches, findings = verdict or _so_far(pair)
    if _passed(findings):
        findings += _last_doubts(pair, peaks, stretches[-2:], is_finished=verdict is not None)
    return _answer(pair, stretches, findings, size)


def _run_until_agreed(pair: list[Chains], size: int) -> _Judged | None:
    for _ in range(_MOST_ROUNDS):
        for chains in pair:
            chains.adapt()
        if _have_settled(pair):
            stretches = [*map(_late, pair), *_under_each_others_guide(pair, size)]
            if _passed(findings := _findings(pair, stretches, stretches[:2])):
                return stretches, findings
    return None


def _so_far(pair: list[Chains]) -> _Judged:
    stretches = [*map(_early, pair), *map(_late, pair)]
    return stretches, _findings(pair, stretches, stretches[2:])


def _early(chains: Chains) -> Stretch:
    return chains.stretch(0, max(chains.sweeps / 2, chains.history[0].sweep))


def _late(chains: Chains) -> Stretch:
    return chains.stretch(min(0.7 * chains.sweeps, chains.history[-1].sweep - 1), np.inf)


def _have_settled(pair: list[Chains]) -> bool:
    evidences = [part(chains).log_evidence for part in (_early, _late) for chains in pair]
    is_worth_testing = pair[0].sweeps >= _FEWEST_SWEEPS and np.ptp(evidences) < EVIDENCE_TOLERANCE
    return bool(is_worth_testing and _passed(_so_far(pair)[1]))


def _passed(findings: tuple[Finding, ...]) -> bool:
    return all(finding.status == "passed" for finding in findings)


def _findings(
    pair: list[Chains], stretches: list[Stretch], long: list[Stretch]
) -> tuple[Finding, ...]:
    """Whether all the stretches agree, and whether the chains mix within the `long` ones."""
    names = pair[0].climber.target.prior.names
    memory = np.max([each.memory for each in long], axis=0)
    effective = sum(each.run.size for each in stretches[-2:])
    values = {"memory": float(memory.max()), "effective_size": effective}
    message = f"The chains mix ({effective:,.0f} effective draws)."
    mixing = Finding("mixing", "passed", message, values=values)
    if memory.max() > _MOST_MEMORY or pair[0].sweeps < _FEWEST_SWEEPS:
        message = f"The chains have not yet crossed the range of {names[memory.argmax()]}."
        mixing = Finding("mixing", "doubtful", message, ADVICE, values)
    return agreement([each.run for each in stretches], names, ADVICE), mixing


def _last_doubts(
    pair: list[Chains], peaks: list[SizedPeaks], final: list[Stretch], is_finished: bool
) -> tuple[Finding, ...]:
    """What the two could agree on, and still have wrong."""
    left_out = max(
        own.share_left_out(chains.guide, stretch.log_evidence)
        for own, chains, stretch in zip(peaks, pair, final, strict=True)
    )
    if left_out > _MOST_LEFT_OUT:
        message = (
            f"The climbs found peaks that the chains leave out, with about {left_out:.2g} times "
            "their mass. There may be too many modes."
        )
        return (Finding("modes", "doubtful", message, "Narrow the prior.", {"share": left_out}),)
    message = "The run reached its limit before the chains' last test."
    return () if is_finished else (Finding("budget", "doubtful", message, ADVICE),)


def _answer(
    pair: list[Chains], stretches: list[Stretch], findings: tuple[Finding, ...], size: int
) -> Answer:
    """The draws are from the last two stretches."""
    final = stretches[-2:]
    evidences = np.array([each.log_evidence for each in final])
    # Where the two disagree, the lighter has missed something.
    kept = np.flatnonzero(evidences >= evidences.max() - 4 * EVIDENCE_TOLERANCE)
    u = _distinct(pair[kept[0]], [final[k] for k in kept], size)

    def draw_more(n: int, rng: np.random.Generator) -> Floats:
        fresh = [chains.branch(rng) for chains in pair]
        return _distinct(fresh[0], _under_each_others_guide(fresh, n), n)

    return Answer(
        u,
        draw_more if _passed(findings) else None,
        pair[evidences.argmax()].guide,
        float(evidences[kept].mean()),
        float(np.std([each.log_evidence for each in stretches], ddof=1)),
        findings,
        {"search_log_evidences": evidences.tolist(), "sweeps": pair[0].sweeps},
    )


def _under_each_others_guide(pair: list[Chains], size: int) -> list[Stretch]:
    """At least `size` states. A guide that was fitted to its own chains biases them a little."""
    stretches = []
    for chains, other in (pair, pair[::-1]):
        start, spacing = chains.sweeps, max(_LEAST_SPACING, int(_SPACING_SHARE * chains.sweeps))
        snapshots = 1 + int(0.55 * size / len(chains.particles.u))
        chains.move(other.guide, snapshots * spacing, spacing)
        stretches.append(chains.stretch(start, np.inf))
    return stretches


def _distinct(chains: Chains, stretches: list[Stretch], size: int) -> Floats:
    rng = chains.mover.rng
    u = rng.permutation(np.concatenate([np.concatenate(each.u) for each in stretches]))
    u = u[: size + size // 20 + 10]
    with suppress(Exhausted):
        u = chains.parted(u)
    return rng.permutation(np.unique(u, axis=0))[:size]
