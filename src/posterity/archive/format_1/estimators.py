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


def _inputs(node: Node) -> None:
    node["fields"].update(missing=node["fields"].pop("gaps"), axes=EMPTY, examples=None)


def _marginal_ratios(node: Node) -> None:
    fields = node["fields"]
    fields.update(findings={"tuple": [fields.pop("finding")]}, held_out=None)


STEPS: dict[str, Step] = {
    "density.ratio": adding(against_prior=False, masked=False),
    "method.flexcode.moments": adding(network=False),
    "method.flexcode.model": wrapping_fitted,
    "method.classifier": _becoming("estimator.ratio-classifier"),
    "method.classifier.density": _becoming("density.ratio", against_prior=True),
    "mapping.mlp-with-sizes": _becoming("mapping.sums-of-squares"),
    "estimator.inputs": _inputs,
    "method.amnre.model": _marginal_ratios,
}
