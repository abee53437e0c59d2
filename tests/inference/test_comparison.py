import json

import numpy as np
import pytest
from scipy import stats

import posterity as po
from posterity.cli import main
from posterity.inference.compare.held_out_scores import HeldOutScores, comparable_score
from posterity.methods import Amortised, FlexCode
from posterity.report.comparison_plots import plot_comparison

PRIOR = po.Prior({"mu": po.priors.Normal(0, 1)})
SD = 0.5**0.5
SCRIPT = """
import posterity as po
prior = po.Prior({"mu": po.priors.Normal(0, 1)})
problem = po.Problem(prior, lambda theta, rng: rng.normal(theta), [1.0], batched=True)
"""


class Stated(Amortised):
    """N(x/2, sd²), whatever it is shown."""

    name = "stated"

    def __init__(self, sd):
        self.sd = sd

    def fit(self, pairs, context):
        self.shown = pairs.theta, pairs.x
        return self

    def sample(self, x, n, seed=0):
        return np.random.default_rng(seed).normal(x[:, None] / 2, self.sd, (len(x), n, 1))

    def log_prob(self, theta, x):
        return stats.norm.logpdf(theta, x / 2, self.sd)[:, 0]


def gaussian(calls=None):
    def simulator(theta, rng):
        if calls is not None:
            calls.append(len(theta))
        return rng.normal(theta)

    def log_likelihood(theta):
        return stats.norm.logpdf(1.0, theta[:, 0])

    return po.Problem(PRIOR, simulator, [1.0], batched=True, log_likelihood=log_likelihood)


@pytest.fixture(scope="module")
def candidates():
    return {"wide": Stated(2.5 * SD), "right": Stated(SD), "$narrow$": Stated(0.6 * SD)}


@pytest.fixture(scope="module")
def comparison(candidates):
    return po.compare(gaussian(), candidates, simulations=2000, workers=1)


def test_the_right_posterior_wins_by_every_measure_of_accuracy(comparison):
    table = comparison.table
    assert (comparison.ranked_by, table.index[0]) == ("log", "right")
    assert (comparison.ranks.loc["right"].drop("seconds") == 1).all()
    assert table["coverage_error"]["$narrow$"] < -0.15 and table["coverage_error"]["wide"] > 0.3
    assert table["c2st"]["right"] < 0.54 < table["c2st"]["wide"]
    assert (table["verdict"] == "passed").tolist() == [True, False, False]
    assert table["log_se"]["right"] == 0 < table["log_se"]["wide"] < 0.03


def test_candidates_see_the_same_simulations(comparison, candidates):
    first, *others = (each.shown[1] for each in candidates.values())
    assert len(first) == 2000 and all(np.array_equal(first, each) for each in others)


def test_shared_simulations_are_run_once():
    counts = []
    for candidates in ([Stated(SD)], [Stated(SD), Stated(1), Stated(2)]):
        calls = []
        options = {"scores": [], "exact": False, "check_simulations": 1, "workers": 1}
        found = po.compare(gaussian(calls), candidates, simulations=3000, **options)
        counts.append(sum(calls))
    assert counts[1] < counts[0] + 3000
    assert list(found.table.index) == ["stated (1)", "stated (2)", "stated (3)"]


def test_scores_from_draws_match_their_closed_forms():
    rng = np.random.default_rng(0)
    theta = rng.standard_normal((4000, 1))
    scores = tuple(map(comparable_score, ["log", "energy", "crps"]))
    losses = HeldOutScores.of(Stated(SD), PRIOR, (theta, rng.normal(theta)), scores, rng).losses
    assert losses["log"].mean() == pytest.approx(1.4189 + np.log(SD), abs=0.035)
    for name in ("energy", "crps"):
        assert losses[name].mean() == pytest.approx(0.5642 * SD, abs=0.015)


def test_a_method_without_held_out_scores_is_ranked_by_its_distance_to_exact():
    candidates = [Stated(3 * SD), "abc-rejection", FlexCode(tensor=True)]
    found = po.compare(gaussian(), candidates, simulations=10_000, scores="log", workers=1)
    assert (found.ranked_by, list(found.table.index)) == ("c2st", ["abc-rejection", "stated"])
    assert np.isnan(found.table["log"]["abc-rejection"])
    assert "two parameters" in found.refused["flexcode"]


def test_the_plot_has_a_panel_for_each_criterion(comparison, tmp_path):
    figure = plot_comparison(comparison)
    figure.savefig(tmp_path / "plot.png")
    panels = [axes for axes in figure.axes if axes.get_visible()]
    assert len(panels) == len(comparison.criteria) == 6
    assert [label.get_text() for label in panels[0].get_yticklabels()][:1] == ["right"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"candidates": []}, "empty"),
        ({"candidates": ["npe", "nqee"]}, "nqe"),
        ({"scores": ["hyvarinen"]}, "energy"),
        ({"scores": ["variogram"]}, "at least 2"),
        ({"rank_by": "c2st", "exact": False}, "rank_by"),
        ({"test_cases": 3}, "test_cases"),
    ],
)
def test_bad_options_are_refused_before_any_simulation(options, message):
    calls = []
    with pytest.raises(po.InputError, match=message):
        po.compare(gaussian(calls), workers=1, **options)
    assert not calls


def test_the_command_writes_a_table_and_a_plot(tmp_path, capsys, caplog):
    (tmp_path / "model.py").write_text(SCRIPT)
    command = ["compare", f"{tmp_path}/model.py", "--out", str(tmp_path / "out"), "--workers", "1"]
    command += ["--density", "gaussian", "--mapping", "linear", "--score", "log,velocity"]
    command += ["--method", "abc-rejection", "--simulations", "3000", "--judge-by", "log"]
    assert main([*command, "--json"]) == 0
    printed = capsys.readouterr()
    assert "Left out: the velocity score" in caplog.text
    best, other = json.loads(printed.out)["candidates"]
    assert (best["candidate"], other["log"]) == ("gaussian/linear/log", None)
    assert best["log"] == pytest.approx(1.4189 + np.log(SD), abs=0.07)
    assert (tmp_path / "out/comparison.tsv").read_text().startswith("candidate\tlog\tlog_se")
    assert (tmp_path / "out/comparison.png").stat().st_size > 5000
    assert main(command) == 2
    assert main([*command, "--overwrite"]) == 0
    assert "gaussian/linear/log" in capsys.readouterr().out
