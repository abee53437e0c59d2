import logging
from types import SimpleNamespace

import pytest
from toy_problems import toy

from posterity import progress
from posterity.simulation import Runner


@pytest.fixture
def clock(monkeypatch):
    """A clock that the test moves, in a program that has not set up logging."""
    now = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: now.seconds))
    monkeypatch.setattr(progress.log, "level", logging.NOTSET)
    return now


def run_for(seconds, clock, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    with progress.timed():
        for clock.seconds in range(seconds):
            with progress.timed():
                progress.report("Going.")


def test_a_long_call_prints_a_line_twice_a_minute(clock, monkeypatch, capsys):
    run_for(100, clock, monkeypatch)
    assert capsys.readouterr().err.splitlines() == [
        f"[0:{time}] Going." for time in ("00:30", "01:00", "01:30")
    ]


def test_a_short_call_and_a_silenced_one_print_nothing(clock, monkeypatch, capsys):
    run_for(25, clock, monkeypatch)
    monkeypatch.setattr(progress.log, "level", logging.WARNING)
    run_for(100, clock, monkeypatch)
    assert not capsys.readouterr().err


def test_simulations_are_counted_over_requests(monkeypatch, caplog):
    monkeypatch.setattr(progress, "_LOGGED_SECONDS", 0)
    runner = Runner(toy(), workers=1)
    with caplog.at_level(logging.INFO, "posterity"):
        runner.from_prior(30), runner.from_prior(20)
    assert caplog.messages[-1].endswith("50 simulations are done, and 0 are under way.")
