import csv

import numpy as np
import pytest
from kinetic_models import NO_INPUTS
from sbml_suite import Case
from suite_folder import SUITES

from posterity.errors import UnsupportedError
from posterity.kinetics.status import Status

pytestmark = pytest.mark.suite

SEMANTIC, STOCHASTIC = SUITES / "sbml-cases/semantic", SUITES / "sbml-cases/stochastic"
INDEX = SEMANTIC / "index.tsv"
ROWS = (
    list(csv.DictReader(INDEX.read_text().splitlines(), delimiter="\t")) if INDEX.exists() else []
)
REFUSALS = {
    "EventWithDelay": "delay of the event",
    "CSymbolDelay": "delay equation",
    "AlgebraicRule": "algebraic rule",
    "FastReaction": "fast reaction",
    "fbc": "flux balance",
}


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["case"])
def test_semantic_case_passes_or_is_refused_by_name(row):
    case, tags = Case(SEMANTIC / row["case"]), row["tags"].split(",")
    try:
        values, status = case.solver().run(NO_INPUTS, rtol=1e-9, atol=1e-14)
    except UnsupportedError as error:
        assert row["required"] == "no"
        assert any(words in str(error) for tag, words in REFUSALS.items() if tag in tags)
        return
    if status[0] == Status.RANDOM_EVENT_ORDER:
        assert "RandomEventExecution" in tags
        return
    assert status[0] == Status.OK
    expected = np.transpose([case.expected[name] for name in case.names("variables")])
    relative, absolute = float(case.settings["relative"]), float(case.settings["absolute"])
    np.testing.assert_allclose(values[0], expected, rtol=relative, atol=absolute)


@pytest.mark.parametrize("folder", sorted(STOCHASTIC.glob("0*")), ids=lambda folder: folder.name)
def test_stochastic_case_is_within_five_standard_errors(folder):
    case, n = Case(folder), 10_000
    values, status = case.solver("stochastic").run(np.zeros((n, 0)), seeds=np.arange(n))
    assert not status.any()
    for name, counts in zip(case.names("variables"), np.moveaxis(values, 2, 0), strict=True):
        mean, variance = case.expected[f"{name}-mean"], case.expected[f"{name}-sd"] ** 2
        assert np.all(abs(counts.mean(axis=0) - mean) <= 5 * np.sqrt(variance / n) + 1e-9)
        # Its tails are too heavy for the sample's fourth moment to be of use.
        if folder.name != "00003":
            squares = (counts - counts.mean(axis=0)) ** 2
            error = squares.std(axis=0) / np.sqrt(n)
            assert np.all(abs(squares.mean(axis=0) - variance) <= 5 * error + 1e-9)
