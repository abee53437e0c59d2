"""A posterior is tested where it claims to hold, also after it has been saved."""

import dataclasses
from dataclasses import dataclass

import numpy as np
import pytest
from closed_forms import GaussianPosterior, finding, gaussian_problem, statuses
from stored_formats import FOLDER

import posterity as po
from posterity.distance import Ball, Distance
from posterity.estimators import Training, mappings
from posterity.methods import Method
from posterity.report import write_report
from posterity.results import Conditioned, Finding, Fit, Pool

EXACT = GaussianPosterior()
NARROW = po.Prior({name: po.priors.Normal(0, 0.2) for name in "ab"})


@dataclass(frozen=True)
class UnderNarrow(GaussianPosterior):
    """The posterior if the prior were `NARROW`."""

    def moments(self, x):
        return np.asarray(x) / 26, np.full(np.shape(x), 26**-0.5)


@dataclass(frozen=True)
class RightNearZero(GaussianPosterior):
    def moments(self, x):
        mean, sd = super().moments(x)
        return mean + 2 * (np.abs(x).max(axis=1, keepdims=True) > 2), sd


@dataclass(frozen=True)
class Given(Method):
    fit: Fit
    name: str = "given"

    def run(self, context):
        return self.fit


def draws(problem):
    return Pool(EXACT.sample(problem.x_observed[None], 4000)[0])


def saved(fit, problem, path, name="given"):
    po.infer(problem, Given(fit, name), workers=1).save(path / "saved")
    return po.load_posterior(path / "saved", parts=[UnderNarrow, RightNearZero, GaussianPosterior])


@pytest.mark.parametrize(
    "claim",
    [
        {"conditional": UnderNarrow(), "region": NARROW},
        {
            "conditional": RightNearZero(),
            "near": Ball(Distance(np.zeros(2), np.ones(2), robust=True), np.log(5) ** 0.5),
        },
    ],
)
def test_a_posterior_is_tested_again_in_its_region(claim, tmp_path):
    problem = gaussian_problem()
    posterior = saved(Fit(draws(problem), **claim), problem, tmp_path)
    assert posterior.scope.kind == "region"
    verdict = po.check(posterior, problem, seed=1, simulations=3000, workers=1)
    assert verdict.status == "passed"
    cases = (finding(each, "calibration").values["cases"] for each in (verdict, posterior.verdict))
    assert next(cases) > 2 * next(cases)
    everywhere = dataclasses.replace(posterior.scope, kind="prior", region=None, near=None)
    verdict = po.check(dataclasses.replace(posterior, scope=everywhere), problem, workers=1)
    assert statuses(verdict)["calibration"] == "failed"


def test_names_decide_nothing(tmp_path):
    """A method named "exact" is not, and a finding named "truncation" hides no error."""
    problem, wrong = gaussian_problem(likelihood=True), GaussianPosterior(shift=1)
    own = (Finding("truncation", "passed", "Nothing."), Finding("power", "doubtful", "Mine."))
    fit = Fit(Conditioned(wrong, problem.x_observed), conditional=wrong, findings=own)
    posterior = saved(fit, problem, tmp_path, "exact")
    assert (posterior.scope.kind, posterior.scope.exact) == ("prior", False)
    verdict = po.check(posterior, problem, simulations=2000, workers=1)
    assert statuses(verdict)["importance"] == statuses(verdict)["calibration"] == "failed"
    assert finding(verdict, "calibration").values["cases"] < 1000
    assert "Mine." in verdict.reasons


def test_a_posterior_of_one_dataset_is_still_held_against_typical_data(tmp_path):
    problem = gaussian_problem([0, 60])
    fit = Fit(
        Pool(np.random.default_rng(0).normal([0, 60], 0.7, (4000, 2))),
        findings=(Finding("agreement", "passed", "Runs agree."),),
        simulated=problem.simulate(problem.prior.sample(500), workers=1),
    )
    posterior = saved(fit, problem, tmp_path)
    assert (posterior.scope.kind, posterior.verdict.status) == ("dataset", "failed")
    assert statuses(po.check(posterior, problem, workers=1))["typicality"] == "failed"


def test_evidence_under_one_prior_passes_nothing_under_another(tmp_path):
    problem = gaussian_problem()
    posterior = saved(
        Fit(draws(problem), conditional=UnderNarrow(), region=NARROW), problem, tmp_path
    )
    other = po.Problem(NARROW, problem.simulator, problem.observed, batched=True)
    with pytest.raises(po.InputError, match="only under its own prior"):
        po.check(posterior, other, workers=1)


def test_snpe_b_is_tested_around_its_posterior(tmp_path):
    problem = gaussian_problem([1.0], noise=0.05)
    estimator = po.Estimator("gaussian", mappings.MLP(8, 1), training=Training(max_steps=100))
    method = po.methods.SnpeB(estimator, rounds=1)
    po.infer(problem, method, simulations=600, check_simulations=0).save(tmp_path / "saved")
    posterior = po.load_posterior(tmp_path / "saved")
    found = finding(po.check(posterior, problem, simulations=400, workers=1), "calibration")
    assert np.median(np.abs(found.values["truth"] - 1)) < 0.3


@pytest.mark.parametrize(
    ("path", "kind", "exact", "kept"),
    [
        ("samples/exact.posterity", "dataset", True, "agreement"),
        ("samples/abc-smc.posterity", "dataset", False, "tolerance"),
        ("samples/snpe.posterity", "dataset", False, "truncation"),
        ("posterior.posterity", "prior", False, None),
    ],
)
def test_files_of_format_1_get_their_scope(path, kind, exact, kept):
    scope = po.load_posterior(FOLDER / path).scope
    checks = [each.check for each in scope.findings]
    assert (scope.kind, scope.exact) == (kind, exact)
    assert kept is None or kept in checks
    assert "predictive" not in checks


@pytest.mark.parametrize("exact", [True, False])
def test_a_saved_posterior_that_holds_few_draws_is_checked_with_those(exact):
    prior, observed = po.Prior({"a": po.priors.Normal(0, 1)}), [1.0]
    problem = po.Problem(
        prior,
        lambda theta, rng: rng.normal(theta),
        observed,
        batched=True,
        log_likelihood=lambda theta: -0.5 * np.square(theta[:, 0] - 1),
    )
    pool = Pool(np.random.default_rng(0).normal(0.5, 0.5**0.5, (600, 1)))
    scope = Fit(pool, findings=(Finding("agreement", "passed", "Runs agree."),), exact=exact).scope
    verdict = po.check(po.Posterior(pool, prior.names, prior, scope=scope), problem, workers=1)
    assert verdict.status == statuses(verdict)["predictive"] == "passed"


def test_a_loaded_posterior_that_holds_few_draws_has_a_summary_and_a_report(tmp_path):
    problem = gaussian_problem(likelihood=True)
    po.infer(problem, "exact", simulations=3000, workers=1).save(tmp_path / "file")
    loaded = po.load_posterior(tmp_path / "file")
    held = loaded.distribution.theta
    assert len(held) < 4000
    np.testing.assert_allclose(loaded.summary()["mean"], held.mean(axis=0))
    write_report(tmp_path / "report.html", loaded, problem)
    assert "<svg" in (text := (tmp_path / "report.html").read_text()) or "<img" in text
