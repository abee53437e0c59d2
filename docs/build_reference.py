"""Write reference.md from the public docstrings."""

import inspect
from pathlib import Path

import posterity as po
from posterity.estimators.fitted import AbstractFitted
from posterity.simulation import ProblemSpec

PAGE = Path(__file__).with_name("reference.md")
HEADER = "# API reference\n\nBuilt from the docstrings by `python docs/build_reference.py`.\n"


def signature(item):
    """The arguments and their defaults; annotations and reprs vary between Python versions."""
    shown, starred = [], False
    for name, parameter in inspect.signature(item).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY and not starred:
            shown.append("*")
        starred |= parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_POSITIONAL)
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        default = parameter.default
        is_plain = default is None or isinstance(default, int | float | str | tuple)
        value = "" if default is parameter.empty else f"={default!r}" if is_plain else "=…"
        shown += [] if name == "self" else [f"{stars}{name}{value}"]
    return f"({', '.join(shown)})"


def prose(item):
    text, _, arguments = (inspect.getdoc(item) or "").partition("Args:\n")
    for line in inspect.cleandoc("\n" + arguments).splitlines():
        name, _, meaning = line.partition(": ")
        text += f"  {line.strip()}\n" if line.startswith(" ") else f"- `{name}`: {meaning}\n"
    return text.strip()


def members(cls):
    # Users know these bases only as a part of the class.
    bases = {po.Problem: ProblemSpec, po.estimators.Fitted: AbstractFitted}
    inherited = vars(bases[cls]) if cls in bases else {}
    for name, member in {**vars(cls), **inherited}.items():
        is_method = inspect.isfunction(member)
        if not name.startswith("_") and (is_method or isinstance(member, property)):
            summary = " ".join((member.__doc__ or "").split("\n\n")[0].split())
            if summary:
                yield f"- `.{name}{signature(member) if is_method else ''}`: {summary}"


def entry(name, item):
    is_error = inspect.isclass(item) and issubclass(item, Exception)
    parts = [f"### `{name}{'' if is_error else signature(item)}`", prose(item)]
    if inspect.isclass(item):
        parts.append("\n".join(members(item)))
    return "\n\n".join(part for part in parts if part) + "\n"


def page():
    sections, seen = [HEADER], set()
    packages = [po, po.priors, po.noise, po.estimators, po.methods, po.checks, po.report]
    for package in packages:
        prefix = package.__name__.replace("posterity", "po")
        sections.append(f"## `{prefix}`\n")
        names = [*package.__all__, *getattr(package, "CLASS_NAMES", {}).values()]
        for name in sorted(names):
            item = getattr(package, name)
            if (inspect.isclass(item) or inspect.isfunction(item)) and item not in seen:
                seen.add(item)
                sections.append(entry(f"{prefix}.{name}", item))
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
