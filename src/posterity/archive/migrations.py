"""From each format to the next, on the JSON tree and before any class is built."""

from collections.abc import Mapping
from typing import Any

from posterity.archive import format_1
from posterity.archive.steps import Step

Steps = Mapping[int, Mapping[str, Step]]

STEPS: Steps = {1: format_1.STEPS}
"""For each earlier format, the step of each stored name that the next format changed."""

FORMAT = max(STEPS) + 1


def migrate(tree: Any, start: int, steps: Steps = STEPS) -> None:
    """Bring a tree of the format `start` to the latest."""
    for number in range(start, max(steps) + 1):
        _apply(steps[number], tree)


def _apply(steps: Mapping[str, Step], node: Any) -> None:
    for child in node.values() if isinstance(node, dict) else node:
        if isinstance(child, dict | list):
            _apply(steps, child)
    if isinstance(node, dict) and "fields" in node and node.get("part") in steps:
        steps[node["part"]](node)
