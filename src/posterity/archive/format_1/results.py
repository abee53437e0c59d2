"""From format 1, in which a finding's subject and a posterior's scope followed from names alone."""

from posterity.archive.steps import Node, Step, adding

_SUBJECTS = {
    "time": "time",
    "parameters": "model",
    "predictive": "either",
    "predictive-pattern": "either",
}
_SEQUENTIAL = ("snpe", "snpe-b", "snpe+snle")
_ON_TEST_CASES = {"calibration", "data-use", "local-calibration"}
_BASES = dict.fromkeys(_ON_TEST_CASES, "cases") | {"power": "none"}
_OF_THE_CHECKS = _ON_TEST_CASES | {
    "draws",
    "failed-simulations",
    "importance",
    "missing-values",
    "parameters",
    "power",
    "predictive",
    "predictive-pattern",
    "typicality",
    "untested",
}


def _add_subject_and_basis(finding: Node) -> None:
    fields = finding["fields"]
    is_atypical = fields["check"] == "typicality" and fields["status"] in ("doubtful", "failed")
    fields["subject"] = "both" if is_atypical else _SUBJECTS.get(fields["check"], "computation")
    fields["basis"] = _BASES.get(fields["check"], "run")


def _add_scope(posterior: Node) -> None:
    """A sequential fit did not keep all of its region, so it holds for its own dataset alone.

    Its calibration cannot be repeated, and so joins the method's own findings.
    """
    fields = posterior["fields"]
    findings = [each["fields"] for each in fields["verdict"]["fields"]["findings"]["tuple"]]
    method = str(fields["method"])
    is_exact = method == "exact" or method.endswith(", corrected")
    is_sequential = method in _SEQUENTIAL or any(each["check"] == "truncation" for each in findings)
    is_amortised = fields["distribution"].get("part") == "conditioned" and not is_sequential
    repeatable = _OF_THE_CHECKS - _ON_TEST_CASES if is_sequential else _OF_THE_CHECKS
    for each in findings:
        if is_exact and each["subject"] == "either":
            each["subject"] = "model"
    # Without its values a calibration cannot rule out a dropped mode, so none may be overruled.
    own = [
        {"part": "finding", "fields": each | {"values": {"dict": []}, "basis": "run"}}
        for each in findings
        if each["check"] not in repeatable
    ]
    fields["chains"] = None
    fields["scope"] = {
        "part": "scope",
        "fields": {
            "kind": "prior" if is_amortised else "dataset",
            "findings": {"tuple": own},
            "exact": is_exact,
            "conditional": None,
            "region": None,
            "near": None,
        },
    }


STEPS: dict[str, Step] = {
    "finding": _add_subject_and_basis,
    "pool": adding(chain=None),
    "posterior": _add_scope,
}
