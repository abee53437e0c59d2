"""From the optimiser's paths to curves on the linear scale, with their ends and their words."""

import numpy as np

from posterity import checks
from posterity.inference.fitting.objective import FitObjective
from posterity.inference.profiling.profiles import ProfileCurve
from posterity.samplers.profile_likelihood import Profiler, Side
from posterity.text import listed

FLAT = "flat within its interval"
UNFINISHED = "not finished"

_FLAT_RISE, _FLAT_SHARE = 0.01, 0.5
"""A profile is flat if it rises by less than the first over this share of its interval. A parabola
does over a tenth."""


def curves_of(profiler: Profiler, own: FitObjective) -> tuple[dict[str, ProfileCurve], list[str]]:
    """The curves by name, and warnings of the ends that could not be found."""
    names, pairs = own.problem.prior.names, [*zip(*[iter(profiler.sides)] * 2, strict=True)]
    failures = {side: _solver_failure(side, own) for side in profiler.sides}
    ends = {side: side.sign * np.inf if failures[side] else _end(side, own) for side in failures}
    words = [""] * len(names)
    for lower, upper in pairs:
        sides = np.array([ends[lower], ends[upper]])
        found = checks.words_by_sides(*np.isinf(sides).tolist())
        is_flat = np.isfinite(sides).all() and _is_flat(lower, upper, profiler)
        words[lower.column] = UNFINISHED if np.isnan(sides).any() else FLAT if is_flat else found
    loose = [j for j, each in enumerate(words) if each not in ("", UNFINISHED, checks.DETERMINED)]
    inside = own.theta(np.array([point.z for point in profiler.inside()]))
    # Parameters that were not asked for can be part of a combination too.
    found_in = checks.constant_combinations(inside, loose + _unprofiled(profiler, words))
    combined = checks.with_combinations(words, found_in, names)
    curves = {}
    for lower, upper in pairs:
        points = {id(each): each for each in (*lower.points, *upper.points, profiler.best)}.values()
        ordered = sorted(points, key=lambda point: point.z[lower.column])
        curves[names[lower.column]] = ProfileCurve(
            own.theta(np.array([point.z for point in ordered])),
            np.array([point.value for point in ordered]) - profiler.best.value,
            ends[lower],
            ends[upper],
            combined[lower.column],
        )
    return curves, _warnings(failures, own)


def _end(side: Side, own: FitObjective) -> float:
    if side.ending in ("open", "unfinished"):
        return side.sign * np.inf if side.ending == "open" else np.nan
    return float(own.theta(np.full((1, len(own.free)), side.end))[0, side.column])


def _solver_failure(side: Side, own: FitObjective) -> str:
    """Where a solver gives up, the data have ruled out nothing."""
    if side.ending != "cliff" or side.beyond is None:
        return ""
    return str(own.problem.unsolved(own.theta(side.beyond[None]))[0])


def _is_flat(lower: Side, upper: Side, profiler: Profiler) -> bool:
    limit = profiler.best.value + _FLAT_RISE * profiler.rise
    level = [each.z[lower.column] for each in (*lower.points, *upper.points) if each.value < limit]
    is_crossed = "cliff" not in (lower.ending, upper.ending)
    return is_crossed and len(level) > 3 and np.ptp(level) > _FLAT_SHARE * (upper.end - lower.end)


def _unprofiled(profiler: Profiler, words: list[str]) -> list[int]:
    """Those without a profile that are as loose as a long step, at next to no cost."""
    limit = profiler.best.value + _FLAT_RISE * profiler.rise
    spread = np.ptp([point.z for point in profiler.seen if point.value < limit], axis=0)
    return [column for column, each in enumerate(words) if not each and spread[column] > 1]


def _warnings(failures: dict[Side, str], own: FitObjective) -> list[str]:
    names, warnings = own.problem.prior.names, []
    for side, reason in failures.items():
        if reason:
            warnings.append(
                f"The solver gives up with {names[side.column]} "
                f"{'above' if side.sign > 0 else 'below'} about {_end(side, own):.3g}: {reason}. "
                "That end is given as open. Raise max_steps (--max-steps)."
            )
    unfinished = dict.fromkeys(names[s.column] for s in failures if s.ending == "unfinished")
    if unfinished:
        warnings.append(f"An end of {listed(list(unfinished))} was not reached, and is NaN.")
    return warnings
