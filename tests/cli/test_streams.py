"""What reaches standard output and standard error, from real processes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import posterity as po
from posterity.checks.multimodality import mode_notes
from posterity.cli import main
from posterity.cli.apply import _print_results
from posterity.inference.apply import Applied
from posterity.results import Finding, Verdict

FLAGS = ["--method=abc-rejection", "--simulations=1000", "--check-simulations=0"]
FAILING = """
import posterity as po

def simulate(theta, rng):
    if theta[0] > 1:
        raise ValueError("=σ \\x1b]0;title\\x07 is\\rtoo large")
    return rng.normal(theta)

problem = po.Problem(po.Prior({"μ速": po.priors.Normal(0, 1)}), simulate, [0.0])
"""
TALKATIVE = """
import atexit, ctypes, os, sys
import posterity as po

def talk(where):
    print("Python,", where)
    print("the first stream,", where, file=sys.__stdout__)
    ctypes.CDLL(None).puts(b"C")
    os.system("echo a program")

def simulate(theta, rng):
    talk("simulating")
    return rng.normal(theta)

talk("importing")
atexit.register(talk, "leaving")
problem = po.Problem(po.Prior({"mu": po.priors.Normal(0, 1)}), simulate, [0.0], batched=True)
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def posterity(model, *arguments, encoding="utf-8"):
    Path("model.py").write_text(model, encoding="utf-8")
    result = subprocess.run(
        [sys.executable, "-m", "posterity", *arguments],
        env=os.environ | {"PYTHONIOENCODING": encoding},
        capture_output=True,
    )
    return result.returncode, result.stdout.decode(encoding), result.stderr.decode(encoding)


def test_a_terminal_that_is_not_utf8_gets_the_result_and_no_control_character():
    arguments = ("infer", "model.py", "--out=out", "--workers=1", *FLAGS)
    status, printed, complaint = posterity(FAILING, *arguments, encoding="cp1252")
    assert (status, complaint) == (3, "")
    assert r"\u03bc\u901f" in printed and r"\x1b]0;title\x07" in printed
    assert printed.splitlines()[-1].startswith("Results: out")
    assert r"=σ \x1b]0;title\x07" in Path("out/failures.tsv").read_text(encoding="utf-8")


def test_help_needs_no_more_than_ascii():
    status, printed, _ = posterity("", "check", "--help", encoding="ascii")
    assert status == 0 and "--pairs" in printed


def test_an_error_message_holds_no_control_character(capsys):
    Path("model.py").write_text('raise ValueError("a\\rb\\x1b[2J")')
    assert main(["infer", "model.py"]) == 2
    assert capsys.readouterr().err.endswith("ValueError: a\\rb\\x1b[2J\n")


@pytest.mark.skipif(sys.platform == "win32", reason="the C library is found as on Unix")
def test_json_is_alone_on_standard_output_whoever_else_prints():
    status, printed, chatter = posterity(TALKATIVE, "infer", "model.py", "--json", *FLAGS)
    assert (status, json.loads(printed)["method"]) == (3, "abc-rejection")
    for words in ("Python, importing", "Python, simulating", "Python, leaving", "C\n", "a program"):
        assert words in chatter


def test_a_caller_gets_its_standard_output_back(capfd):
    Path("model.py").write_text(f"import os; print('one'); os.write(1, b'two')\n{FAILING}", "utf-8")
    assert main(["simulate", "model.py", "--draws=5", "--workers=1", "--json"]) == 0
    os.write(1, b"after")
    printed, chatter = capfd.readouterr()
    assert json.loads(printed.removesuffix("after"))["draws"] == 5
    assert printed.endswith("after") and "one" in chatter and "two" in chatter


def test_apply_says_which_datasets_have_several_modes(capsys):
    prior, rng = po.Prior({"a": po.priors.Normal(0, 5)}), np.random.default_rng(0)
    one = rng.normal(3, 0.1, (2000, 1))
    draws = {"single": one, "mirrored": one * rng.choice([-1, 1], one.shape)}
    passed = Finding("calibration", "passed", "It is calibrated.")
    verdicts = {name: Verdict((passed, *mode_notes(theta, prior))) for name, theta in draws.items()}
    _print_results([Applied(name, verdict, "npe") for name, verdict in verdicts.items()])
    count, example = capsys.readouterr().out.splitlines()[-2:]
    assert "several modes: 1." in count and example.startswith("mirrored: ")
