"""From format 1: sequential methods."""

from posterity.archive.steps import Node, Step, adding


def _name_the_proposal(node: Node) -> None:
    fields = node["fields"]
    fields["uncorrected"], fields["proposal"] = fields.pop("tapered"), fields.pop("region")


STEPS: dict[str, Step] = {
    "method.auto": adding(estimator=None),
    "method.snpe": adding(nearest=None, light=None, refine=None),
    "untapered": _name_the_proposal,
}
