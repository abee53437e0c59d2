"""`posterity predict`."""

import math
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from posterity.cli import options
from posterity.errors import InputError
from posterity.text import quoted

_TABLE, _FIGURE = "predictions.tsv", "predictions.{}"
_NAMED = re.compile(r"\s*([^=<>!]+?)\s*=(?!=)(.+)", re.DOTALL)
_MOST_TIMES = 1_000_000


def predict(
    results: Path,
    /,
    *,
    out: Path = Path("posterity-predict"),
    times: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    outputs: Annotated[tuple[str, ...], Parameter(name="--output", negative=())] = (),
    settings: Annotated[tuple[str, ...], Parameter(name="--set", negative=())] = (),
    doses: Annotated[tuple[str, ...], Parameter(name="--dose", negative=())] = (),
    bases: Annotated[tuple[str, ...], Parameter(name=["--base", "--condition"], negative=())] = (),
    noise: Annotated[bool, Parameter(negative=())] = False,
    subject: Literal["known", "new", "typical"] = "known",
    draws: int | None = None,
    format: Literal["png", "svg", "pdf"] = "png",
    problem: str | None = None,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Predict species, observables or formulas from a posterior, under old or new conditions.

    Args:
        results: A folder that infer wrote.
        out: The folder for predictions.tsv and the figure.
        times: `0:240:241` is 241 times from 0 to 240. Commas join times and such ranges, and `inf`
            is the steady state. By default, up to the last measurement.
        outputs: An observable, a species, a formula, or `name=formula`. Repeat it for several. By
            default, the observables and the species.
        settings: A change such as `k=0.1*k`, at the start or with `@30` at that time. All of them
            make one new condition, which is shown beside the old one.
        doses: `Gut=100@0,12,24` adds that amount at each time. They replace the old doses in
            that new condition.
        bases: An old condition, experiment or group. Repeat it for several. By default, all.
        noise: Give the observables the noise of a new measurement.
        subject: In a population, take the group's own parameters, a new subject's, or typical ones.
        draws: From the posterior; by default 1,000.
        format: Of the figure.
        problem: A PEtab YAML file or file.py:name, in place of the problem in the folder.
    """
    import posterity as po
    from posterity.arrays import generator
    from posterity.cli import terminal
    from posterity.inference.output import OutputFolder
    from posterity.inference.predict import Plan, parameter_draws
    from posterity.inference.prediction_bands import Bands
    from posterity.inference.saved_problem import SAVED_PROBLEM
    from posterity.report.prediction_plots import draw_bands

    moments = None if times is None else _times(times, "--times")
    changes = _changes(settings, doses)
    posterior = po.load_posterior(results)
    if problem is None and not results.is_dir():
        raise InputError(f"{results} is no folder of results, so name its problem with --problem")
    if problem is None and not (results / SAVED_PROBLEM).is_file():
        raise InputError(
            f"{results} holds no model of reactions. For a run of Posterity 0.1.0, name it with "
            "--problem. A Python simulator gives new datasets through posterior.predictive(n)"
        )
    loaded: Any = po.load(problem) if problem else posterior.problem or po.load(results)
    old = list(bases) or None
    plan = Plan.of(loaded, moments, _outputs(outputs), old, None, noise, subject)
    if changes:
        plan = plan.beside(", ".join([*settings, *doses]), changes)
    rng = generator(seed, "predict")
    theta = parameter_draws(plan.problem, posterior, draws, rng)
    output = OutputFolder(out, "predict", [_TABLE, _FIGURE.format(format)], overwrite)
    bands, failed = Bands.solved(plan, theta, rng, workers)
    output.write(_TABLE, bands.write)
    output.write(_FIGURE.format(format), draw_bands(bands).savefig)

    verdict, files = posterior.verdict, [str(path) for path in output.written]
    if json:
        record = {"conditions": bands.conditions, "outputs": bands.outputs, "draws": len(theta)}
        terminal.print_json(record | {"failed": failed, "verdict": verdict.status, "files": files})
        return
    terminal.print_doubt(verdict)
    for path in files:
        terminal.print_line(f"Wrote {path}")


def _times(text: str, flag: str) -> list[float]:
    import numpy as np

    found: list[float] = []
    for item in text.split(","):
        match [_number(part, f"{flag} {quoted(text)}") for part in item.split(":")]:
            case [time]:
                found.append(time)
            case [first, last, count] if -math.inf < first < last < math.inf and count % 1 == 0:
                if not 2 <= count <= _MOST_TIMES - len(found):
                    raise InputError(f"{flag} {quoted(item)}: ask for 2 to {_MOST_TIMES:,} times")
                found += np.linspace(first, last, int(count)).tolist()
            case _:
                raise InputError(f"{flag} {quoted(item)}: a range is first:last:count")
    return found


def _outputs(texts: tuple[str, ...]) -> dict[str, str] | None:
    named: dict[str, str] = {}
    for text in texts:
        name, formula = found.groups() if (found := _NAMED.fullmatch(text)) else (text, text)
        if named.setdefault(name, formula) != formula:
            raise InputError(f"--output: two formulas are named {quoted(name)}")
    return named or None


def _changes(settings: tuple[str, ...], doses: tuple[str, ...]) -> dict[Any, Any]:
    """As `posterity.predict` takes a condition."""
    changes: dict[Any, Any] = {}
    for text in settings:
        change, at, time = text.partition("@")
        if not (found := _NAMED.fullmatch(change)):
            raise InputError(f"--set {quoted(text)}: write name=value, or name=value@time")
        own = changes.setdefault(_number(time, f"--set {quoted(text)}"), {}) if at else changes
        if found[1] in own:
            raise InputError(f"--set: {quoted(found[1])} is set twice at the same time")
        own[found[1]] = found[2].strip()
    for text in doses:
        dose, at, times = text.partition("@")
        if not (at and (found := _NAMED.fullmatch(dose))):
            raise InputError(f"--dose {quoted(text)}: write species=amount@times")
        own = changes.setdefault("doses", {}).setdefault(found[1], {})
        for moment in _times(times, "--dose"):
            own[moment] = f"{own[moment]} + ({found[2]})" if moment in own else f"({found[2]})"
    return changes


def _number(text: str, argument: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{argument}: {quoted(text)} is not a number") from None
