"""Write reference.md from the public docstrings."""

import ast
import dataclasses
import functools
import inspect
import itertools
import pkgutil
import re
from pathlib import Path

import posterity as po
from posterity.estimators import densities, mappings, scores
from posterity.estimators.fitted import AbstractFitted
from posterity.methods import pfn
from posterity.simulation import ProblemSpec

PAGE = Path(__file__).with_name("reference.md")
HEADER = """# API reference

Every public name, after `import posterity as po`. `python docs/build_reference.py` builds this page
from the docstrings.
"""
PACKAGES = [po, po.priors, po.noise, po.methods, pfn, po.checks, po.report]
PACKAGES += [po.estimators, densities, mappings, scores]
RETURNED = [
    "petab.problem:PetabProblem",
    "inference.trained:Trained",
    "inference.fitting.optima:Optima",
    "inference.profiling.profiles:Profiles",
    "inference.compare_models:ModelComparison",
    "inference.compare.ranking:Comparison",
    "results.loo:LeaveOneOut",
    "results.verdict:Finding",
]
"""Classes that users get from a call, and never import."""
UNSEEN_BASES = {po.Problem: ProblemSpec, po.estimators.Fitted: AbstractFitted}
"""Users know these bases only as a part of the class."""
PRIVATE = re.compile(r"_.*|.*_job|derivatives_cost")
"""Members that only Posterity and its workers call."""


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
        value = "" if default is parameter.empty else f"={default!r}" if is_plain else "=..."
        shown += [] if name == "self" else [f"{stars}{name}{value}"]
    return f"({', '.join(shown)})"


def prose(item):
    """The docstring as Markdown, with its arguments as a list."""

    def listed(section):
        arguments = re.findall(r"(?m)^    (\w+): (.*(?:\n     .*)*)", section[0])
        return "".join(f"- `{name}`: {' '.join(text.split())}\n" for name, text in arguments)

    return re.sub(r"Args:\n(    .*\n?)+", listed, inspect.getdoc(item) or "").strip()


def described_fields(cls):
    """The text under each field of a dataclass, which Python does not keep."""
    body = ast.parse(inspect.getsource(cls)).body[0].body if dataclasses.is_dataclass(cls) else []
    for field, after in itertools.pairwise(body):
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
            yield field.target.id, after.value.value


def members(cls):
    for name, text in described_fields(cls):
        if not PRIVATE.fullmatch(name):
            yield f".{name}", text
    inherited = vars(UNSEEN_BASES[cls]) if cls in UNSEEN_BASES else {}
    for name, member in {**inherited, **vars(cls)}.items():
        is_method = inspect.isfunction(member) or isinstance(member, classmethod)
        is_property = isinstance(member, property | functools.cached_property)
        if (is_method or is_property) and member.__doc__ and not PRIVATE.fullmatch(name):
            yield f".{name}{signature(getattr(cls, name)) if is_method else ''}", member.__doc__


def entry(name, item, is_called=True):
    call = f"```py\n{name}{signature(item)}\n```" if is_called else ""
    parts = [f"### `{name}`", call, prose(item)]
    if dataclasses.is_dataclass(item) and not is_called:
        fields = [f"`{f.name}`" for f in dataclasses.fields(item) if not PRIVATE.fullmatch(f.name)]
        parts.append(f"Attributes: {', '.join(fields)}.")
    if inspect.isclass(item):
        parts.append("\n".join(f"- `{m}`: {' '.join(text.split())}" for m, text in members(item)))
    return "\n\n".join(part for part in parts if part) + "\n"


def public_items(package):
    for name in sorted([*package.__all__, *getattr(package, "CLASS_NAMES", {}).values()]):
        item = getattr(package, name)
        if inspect.isclass(item) or inspect.isfunction(item):
            yield name, item


def page():
    sections, seen = [HEADER], set()
    for package in PACKAGES:
        prefix = package.__name__.replace("posterity", "po")
        sections.append(f"## `{prefix}`\n")
        for name, item in public_items(package):
            if item not in seen:
                seen.add(item)
                is_error = inspect.isclass(item) and issubclass(item, Exception)
                is_called = not is_error and item not in (po.Posterior, po.Verdict)
                sections.append(entry(f"{prefix}.{name}", item, is_called))
        if package is po:
            sections.append("## What these calls return\n")
            classes = [pkgutil.resolve_name(f"posterity.{name}") for name in RETURNED]
            sections += [entry(cls.__name__, cls, is_called=False) for cls in classes]
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
