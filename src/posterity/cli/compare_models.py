"""`posterity compare-models`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from posterity.cli import options
from posterity.errors import InputError

if TYPE_CHECKING:
    from posterity.inference.compare_models import ModelComparison

_TABLE, _POINTWISE = "models.tsv", "loo.tsv"
_HEADINGS = {"log_evidence": "log evidence", "loo": "LOO", "loo_difference": "LOO − best"}


def compare_models(
    *models: str,
    method: Literal["auto", "exact", "jana", "classifier", "abc"] = "auto",
    prior: Annotated[list[float] | None, Parameter(consume_multiple=True, negative=())] = None,
    groups: str | None = None,
    simulations: int | None = None,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    max_time: float | None = None,
    timeout: options.Timeout = None,
    out: Path | None = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> int:
    """Compare models of the same data, by their evidence and by leave-one-out cross-validation.

    Exit status: 0 if the probabilities pass their checks, 3 if they do not, 2 for bad input.

    Args:
        models: Two or more of: a folder that infer wrote, a PEtab YAML file, or file.py:name.
        method: How to get the probabilities; `auto` is `exact` where there are likelihoods.
        prior: The models' prior odds, in their order; equal by default.
        groups: What LOO leaves out at a time, such as `condition` or `observable`. By default, one
            measurement.
        simulations: The most simulations, or likelihoods, to spend on each model.
        max_time: Seconds for all the models together.
        out: A folder for models.tsv, and loo.tsv with the score of each part of the data.
    """
    import posterity as po
    from posterity.cli import terminal
    from posterity.inference.output import OutputFolder
    from posterity.inference.result_files import verdict_record

    if overwrite and out is None:
        raise InputError("--overwrite is for the results in a folder, and --out names none")
    if len(models) < 2 or len(set(models)) < len(models):
        raise InputError("name two or more different problems, or folders of results")
    loaded = {
        name: po.load_posterior(path) if Path(path).is_dir() else po.load(path)
        for name, path in zip(_names(models), models, strict=True)
    }
    files = [_TABLE, _POINTWISE]
    output = None if out is None else OutputFolder(out, "compare-models", files, overwrite)
    limits: dict[str, Any] = {"simulations": simulations, "max_time": max_time, "timeout": timeout}
    result = po.compare_models(
        loaded, method, prior=prior, groups=groups, seed=seed, workers=workers, **limits
    )
    if output is not None:
        output.write(_TABLE, result.write_summary)
        if result.loo:
            output.write(_POINTWISE, result.write_loo)
    if json:
        record = {"method": result.method, "models": result.summary().to_dict("index")}
        terminal.print_json(record | {"verdict": verdict_record(result.verdict)})
    else:
        _print(result)
        terminal.print_verdict(result.verdict)
    return terminal.exit_status(result.verdict)


def _names(paths: tuple[str, ...]) -> list[str]:
    """The shortest ends of the paths that tell them apart."""
    for parts in (slice(-1, None), slice(-2, -1)):
        names = ["".join(Path(path).parts[parts]).removesuffix(".yaml") for path in paths]
        if all(names) and len(set(names)) == len(names):
            return names
    return list(paths)


def _print(result: "ModelComparison") -> None:
    from posterity.cli import terminal

    table = result.summary()
    shown = [name for name in _HEADINGS if name in table]
    rows = [
        [
            name,
            f"{row['probability']:.3f} ± {row['error']:.3f}",
            *(f"{row[each]:.2f} ± {row[f'{each}_error'] or 0:.2f}" for each in shown),
            *([row["loo_verdict"]] if result.loo else []),
        ]
        for name, row in table.iterrows()
    ]
    header = ["model", "probability", *map(_HEADINGS.__getitem__, shown)]
    terminal.print_table(header + ["LOO's verdict"] * bool(result.loo), rows)
    print(f"Method: {result.method}. Higher is better.")
    if result.loo:
        print("LOO's errors are over other data; the others are those of the computation.")
