"""From each format to the next, on the JSON tree and before any class is built.

A step is given the node {"part": name, "fields": {...}} of one stored class, and changes it in
place. The nodes within it have had their own steps by then. Values are in their stored form, such
as {"tuple": [...]}, and no array may be named twice.
"""

from collections.abc import Callable, Mapping
from typing import Any

from posterity.archive import verdict_steps

Node = dict[str, Any]
Steps = Mapping[int, Mapping[str, Callable[[Node], None]]]


def _adding(**fields: Any) -> Callable[[Node], None]:
    return lambda node: node["fields"].update(fields)


def _add_scope_and_chains(posterior: Node) -> None:
    verdict_steps.add_scope(posterior)
    posterior["fields"]["chains"] = None


_EMPTY: Node = {"tuple": []}

STEPS: Steps = {
    1: {
        "estimator.inputs": _adding(axes=_EMPTY, examples=None),
        "finding": verdict_steps.add_subject,
        "method.amnre.model": _adding(held_out=None),
        "method.auto": _adding(estimator=None),
        "pool": _adding(chain=None),
        "posterior": _add_scope_and_chains,
        "trained.design": _adding(axes=_EMPTY, summary_axes=_EMPTY, examples=None),
    },
}
"""For each earlier format, the step of each stored name that the next format changed."""

FORMAT = max(STEPS) + 1


def migrate(tree: Any, start: int, steps: Steps = STEPS) -> None:
    """Bring a tree of the format `start` to the latest."""
    for number in range(start, max(steps) + 1):
        _apply(steps[number], tree)


def _apply(steps: Mapping[str, Callable[[Node], None]], node: Any) -> None:
    for child in node.values() if isinstance(node, dict) else node:
        if isinstance(child, dict | list):
            _apply(steps, child)
    if isinstance(node, dict) and "fields" in node and node.get("part") in steps:
        steps[node["part"]](node)
