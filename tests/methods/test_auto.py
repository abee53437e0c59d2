import itertools
import subprocess
import sys

import numpy as np
import pytest
from known_problems import gaussian
from petab_files import DEMO, sbml, write_problem
from scipy import stats

import posterity as po
from posterity.methods import Context
from posterity.methods.sequential import likelihood_free
from posterity.results import Finding, Verdict
from posterity.simulation import Runner

COUNTS = [10, 14, 17, 13, 19, 22, 18, 21, 16, 20, 23]


def test_with_a_likelihood_it_is_exact_and_loads_no_jax():
    script = (
        "import sys, posterity as po\n"
        f"print(po.infer(po.load({str(DEMO)!r})).method, 'jax' in sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout.split() == ["exact", "False"]


def test_without_one_it_stops_at_a_quarter_of_its_default_limit_if_that_passes():
    posterior = po.infer(gaussian(1.0), workers=1)
    theta = posterior.sample(4000)
    assert (theta.mean(), theta.var()) == pytest.approx((0.5, 0.5), abs=0.06)
    assert posterior.verdict.status == "passed"
    assert posterior.run["details"]["interim_verdicts"] == ["passed"]
    assert 10_000 < posterior.run["counts"]["simulations"] < 12_000


def test_a_stated_budget_is_spent_at_once_even_if_it_equals_the_default(monkeypatch):
    class Started(Exception):
        pass

    def started(context, first, *options):
        raise Started(first)

    monkeypatch.setattr(likelihood_free, "likelihood_free_fit", started)
    with pytest.raises(Started, match="40000"):
        po.infer(gaussian(1.0), simulations=40_000, workers=1)


@pytest.mark.parametrize(
    ("fault", "goes_on"),
    [
        (Finding("calibration", "doubtful", "Planted."), True),
        (Finding("power", "doubtful", "Planted.", basis="none"), False),
        (Finding("typicality", "failed", "Planted.", subject="both"), False),
    ],
)
def test_it_simulates_more_only_if_that_may_mend_the_verdict(monkeypatch, fault, goes_on):
    verdict = Verdict((fault,))
    monkeypatch.setattr(likelihood_free.checks, "judge", lambda *_, **__: verdict)
    runner = Runner(gaussian(1.0), limit=1300, workers=1)
    likelihood_free.likelihood_free_fit(Context(runner), first=300)
    assert runner.spent == (1300 if goes_on else 300)


@pytest.mark.slow
def test_many_replicates_give_their_mean_and_their_spread():
    def simulator(theta, rng):
        return rng.normal(theta[:, :1], theta[:, 1:])

    prior = po.Prior({"mu": po.priors.Uniform(-50, 50), "sd": po.priors.LogUniform(0.01, 100)})
    rows = np.random.default_rng(0).normal(3, 0.5, 50)
    posterior = po.infer(
        po.Problem(prior, simulator, rows, batched=True, replicates=True), workers=1
    )
    mu, sd = posterior.sample(4000).T
    error = rows.std(ddof=1) / 50**0.5
    assert posterior.method == "snle"
    assert "typicality" in [finding.check for finding in posterior.verdict.findings]
    assert stats.kstest(mu, stats.t(49, rows.mean(), error).cdf).statistic < 0.12
    assert stats.kstest(49 * rows.var(ddof=1) / sd**2, stats.chi2(49).cdf).statistic < 0.12


def birth_death(folder):
    """Births at the rate b and deaths at d·x, with x counted exactly at the times 1 to 10."""
    rows = "".join(f"\ny|c|{time}|{count}" for time, count in enumerate(COUNTS) if time)
    path = write_problem(
        folder,
        model=sbml({"x": COUNTS[0]}, {"b": 1, "d": 1}, [(None, "x", "b"), ("x", None, "d * x")]),
        parameters="""parameterId|parameterScale|lowerBound|upperBound|nominalValue|estimate
                      b|log10|0.5|50|1|1
                      d|log10|0.02|2|1|1""",
        observables="observableId|observableFormula|noiseFormula\ny|x|0",
        measurements=f"observableId|simulationConditionId|time|measurement{rows}",
    )
    return po.load(path, dynamics="stochastic")


def log_transitions(theta):
    """From one count to the next: binomial survivors, and Poisson newcomers."""
    birth, death = theta.T[:, :, None]
    alive, total = np.exp(-death), 0
    for before, after in itertools.pairwise(COUNTS):
        kept = np.arange(min(before, after) + 1)
        born = stats.poisson.pmf(after - kept, birth / death * (1 - alive))
        total += np.log((stats.binom.pmf(kept, before, alive) * born).sum(axis=1))
    return total


@pytest.mark.suite
def test_a_stochastic_petab_problem_matches_its_exact_transition_probabilities(tmp_path):
    problem = birth_death(tmp_path)
    posterior = po.infer(problem, workers=1)
    (low, high), rng = np.log(problem.prior.bounds.T), np.random.default_rng(0)
    cells = np.indices((150, 150)).reshape(2, -1).T
    grid = low + (high - low) * (cells + rng.random(cells.shape)) / 150
    weights = np.exp(log_transitions(np.exp(grid)))
    exact = grid[rng.choice(len(grid), 20_000, p=weights / weights.sum())]
    found = np.log(posterior.sample(8000))
    for direction in ([1, 0], [0, 1], [1, -1]):
        assert stats.ks_2samp(found @ direction, exact @ direction).statistic < 0.06
    assert posterior.verdict.status == "passed"
