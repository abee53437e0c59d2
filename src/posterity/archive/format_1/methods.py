"""From format 1: amortised methods, and what `train` gives."""

from posterity.archive.format_1.estimators import wrapping_fitted
from posterity.archive.steps import EMPTY, Node, Step, adding


def _rename_pattern(node: Node) -> None:
    fields = node["fields"]
    fields["missing"], fields["success"] = fields.pop("lacking"), fields.pop("survival")


STEPS: dict[str, Step] = {
    "checks.validation": adding(search=None),
    "likelihood.part": _rename_pattern,
    "method.jana.model": wrapping_fitted,
    "method.nqe.model": wrapping_fitted,
    "method.transport.model": wrapping_fitted,
    "trained": adding(training_set=None, trials=None),
    "trained.design": adding(axes=EMPTY, summary_axes=EMPTY, examples=None),
}
