"""From format 1: estimators, and the methods that are built of their parts."""

from typing import Any

from posterity.archive.steps import EMPTY, Node, Step, adding


def wrapping_fitted(node: Node) -> None:
    """For a model that had the fields of `Fitted`, and now has one in its field "fitted"."""
    fields = node["fields"]
    moved = {name: fields.pop(name) for name in ("network", "inputs", "targets", "salt", "history")}
    fields["fitted"] = {"part": "estimator.fitted", "fields": moved}


def _becoming(part: str, **added: Any) -> Step:
    return lambda node: node.update(part=part, fields=node["fields"] | added)


STEPS: dict[str, Step] = {
    "mapping.mlp-with-sizes": _becoming("mapping.sums-of-squares"),
    "estimator.inputs": adding(axes=EMPTY, examples=None),
    "method.amnre.model": adding(held_out=None),
}
