"""The command `init`: a commented Python file that makes a problem of a model and a table."""

import os
import re
import tempfile
import textwrap
from collections.abc import Iterable, Mapping
from pathlib import Path

from posterity.archive import replacing
from posterity.errors import InputError
from posterity.kinetics.model import Model
from posterity.petab.reactions.guesses import Guesses, guess
from posterity.petab.reactions.model_text import is_file_name, read_model
from posterity.tables.records import read_records
from posterity.text import listed

_TEMPLATE = '''\
"""A problem for Posterity. Look at each line that is marked CHECK, and at the priors. Then:

    posterity simulate {name} --out check    # do the priors allow the data?
    posterity infer {name} --out results
"""

from pathlib import Path

import posterity as po

HERE = Path(__file__).parent

problem = po.from_model(
{about}
    {model},
    # A cell such as <0.1 is a censored value. An empty one was not measured.
{unused}    {data},
    # Narrow each range to what is plausible. A number in place of a prior fixes a parameter,
    # and a prior for a species is that of its initial value.
    priors={priors},
    # What each column measures, as a formula of the model's symbols, and with which noise:
    # Normal, LogNormal, Laplace, StudentT, Poisson or NegativeBinomial.
    observe={observe},
    # The model starts at time 0.
    time={time},{time_doubt}
    # Each value of these columns is an experiment of its own.
    group={group},
    # A symbol takes its group's value from a column; a species, its initial value.
    inputs={inputs},
    # A filled cell adds that amount to the species, at its row's time.
    doses={doses},
)
'''
_MOST_LISTED = 40


def write_starter(model: str, data: Path, out: Path, overwrite: bool) -> int:
    """Write the file, and return how many of its lines are marked as guesses."""
    if out.suffix != ".py":
        raise InputError(f"{out}: --out names a Python file, such as model.py")
    if os.path.lexists(out) and not overwrite:
        raise InputError(f"{out} exists; choose another --out, or pass --overwrite")
    with tempfile.TemporaryDirectory() as scratch:
        _, equations = read_model(model, Path(scratch, "model.xml"))
    found = guess(equations, read_records(data))
    priors = {n: _log_uniform(*r) for n, r in found.priors.items()}
    observe = {
        column: f"po.noise.{own.noise}({_literal(own.formula)}"
        + "".join(f", {name}={_literal(value)}" for name, value in own.arguments.items())
        + ")"
        for column, own in found.observe.items()
    }
    groups = list(map(_literal, found.group))
    text = _TEMPLATE.format(
        name=out.name if re.fullmatch(r"[\w.-]+", out.name) else "FILE",
        about=_about(equations),
        model=_path(Path(model), out) if is_file_name(model) else _literal(model),
        unused=_comment("Unused columns", found.unused) + "\n" if found.unused else "",
        data=_path(data, out),
        priors=_dict(found, "priors", priors),
        observe=_dict(found, "observe", observe),
        time=_literal(found.time),
        time_doubt=_doubt(found, "time", ""),
        group=f"[{', '.join(groups)}]" if len(groups) > 1 else groups[0] if groups else None,
        inputs=_dict(found, "inputs", {n: _literal(c) for n, c in found.inputs.items()}),
        doses=_dict(found, "doses", {n: _literal(c) for n, c in found.doses.items()}),
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    with replacing(out) as scratch_file:
        scratch_file.write_text(text, encoding="utf-8")
    return len(found.doubts)


def _log_uniform(*ends: float) -> str:
    return "po.priors.LogUniform({:g}, {:g})".format(*(float(f"{end:.2g}") for end in ends))


def _about(model: Model) -> str:
    parts = {"States": [*model.species, *model.rates], "Computed": list(model.rules)}
    lines = [_comment(title, names) for title, names in parts.items() if names]
    return "\n".join(["    # The model, in Antimony or SBML.", *lines])


def _comment(title: str, names: Iterable[str]) -> str:
    """Wrapping turns every line break into a space, so no name can leave the comment."""
    text = f"{title}: {listed(list(names), most=_MOST_LISTED)}."
    return textwrap.fill(text, 100, initial_indent="    # ", subsequent_indent="    # ")


def _literal(text: str) -> str:
    shown = repr(text)
    return shown if '"' in text or "'" in text else f'"{shown[1:-1]}"'


def _path(path: Path, script: Path) -> str:
    """From the script's folder, so that it runs from anywhere and the files can move together."""
    try:
        relative = os.path.relpath(path.resolve(), script.resolve().parent)
    except ValueError:  # On another drive.
        return _literal(str(path.resolve()))
    return f"HERE / {_literal(Path(relative).as_posix())}"


def _dict(found: Guesses, argument: str, entries: Mapping[str, str]) -> str:
    lines = [
        f"        {_literal(k)}: {v},{_doubt(found, argument, k)}\n" for k, v in entries.items()
    ]
    return f"{{\n{''.join(lines)}    }}" if lines else "{}"


def _doubt(found: Guesses, argument: str, key: str) -> str:
    return f"  # CHECK: {why}" if (why := found.doubts.get((argument, key))) else ""
