import re
import runpy
from pathlib import Path

import pytest
from closed_forms import finding

import posterity as po

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "planted_errors.py"))
Model, passes = BENCHMARK["Model"], BENCHMARK["passes"]


@pytest.mark.parametrize("dim, offset", [(2, 0.0), (10, 1000.0)])
@pytest.mark.parametrize("folded", [False, True])
def test_the_exact_posterior_passes(dim, offset, folded):
    assert passes(dim, offset, "none", 4, folded) == 4


@pytest.mark.parametrize("dim, offset", [(2, 1000.0), (10, 0.0)])
@pytest.mark.parametrize(
    "error, check, words",
    [
        ("shifted", "calibration", "p1 is too high by 0.[456]"),
        ("narrow", "calibration", "p1 is [23].% too narrow"),
        ("wide", "calibration", "p1 is [45].% too wide"),
        ("correlation", "calibration", "correlation of p1 and p2 is too low by 0.[6789]"),
        ("mode", "calibration", "p1 is too high"),
        ("prior", "data-use", "location of p1"),
    ],
)
def test_a_planted_error_is_caught_and_named(dim, offset, error, check, words):
    model = Model(dim, offset, error == "mode")
    verdict = po.check(model.posterior(error), model.problem(0), workers=1)
    assert verdict.status != "passed"
    assert re.search(words, finding(verdict, check).message)
