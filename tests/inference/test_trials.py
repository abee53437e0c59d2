"""Likelihoods that are learned from trials, against the true ones."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from trial_problems import CHOICE, assert_right, choice, choice_density

import posterity as po
from posterity.cli import main

LEVELS = [-1.0, -0.3, 0.3, 1.0]


def subject(trials, levels=LEVELS, theta=(1.2, 0.3), seed=0):
    covariates = pd.DataFrame({"contrast": np.resize(levels, trials)})
    x = choice(np.tile(theta, (trials, 1)), np.random.default_rng(seed), covariates.to_numpy())
    return pd.DataFrame(x, columns=["time", "chosen"]), covariates


def problem_of(x, covariates, **options):
    return po.Problem(
        CHOICE, choice, x, batched=True, replicates=True, covariates=covariates, **options
    )


def reference(x, covariates):
    theta = CHOICE.sample(6000, seed=0)
    values = problem_of(x, covariates, log_density=choice_density).log_likelihood(theta, workers=1)
    return theta[np.random.default_rng(0).choice(len(theta), 4000, p=special.softmax(values))]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    path = tmp_path_factory.mktemp("trials") / "choice.posterity"
    po.train(problem_of(*subject(40)), workers=1).save(path)
    return po.load_estimator(path), path


def test_a_subject_who_ran_two_of_the_conditions_is_right_and_passes(trained):
    x, covariates = subject(20, LEVELS[2:], (2.0, 0.45), seed=1)
    posterior = trained[0].posterior(x[["chosen", "time"]], covariates=covariates)
    assert trained[0].method.name == "nle" and trained[0].verdict.status == "passed"
    assert posterior.verdict.status == "passed", posterior.verdict
    assert_right(posterior.sample(4000), reference(x, covariates))


def test_sums_over_groups_are_those_of_the_rows_and_near_the_truth(trained):
    density, (x, covariates) = trained[0].model.density, map(np.asarray, subject(200))
    groups, theta = np.arange(200) // 70, np.array([[[1.0, 0.3], [1.5, 0.2], [2.0, 0.25]]] * 2)
    rows = density.log_prob(x, theta[:, groups], covariates)
    assert density.sums(x, covariates, groups)(theta)[1] == pytest.approx(
        np.bincount(groups, rows[0]), rel=1e-4
    )
    assert (x[:, 0] == 2).any()
    assert np.abs(rows[0] - choice_density(theta[0, groups], x, covariates)).mean() < 0.06


def faults(trained, x, covariates):
    verdict = trained.posterior(x, covariates=covariates).verdict
    return {each.check for each in verdict.findings if each.is_fault}


@pytest.mark.slow
def test_what_training_did_not_cover_is_doubted(trained):
    assert "covariates" in faults(trained[0], *subject(30, [0.3, 0.6]))
    assert "summed-error" in faults(trained[0], *subject(3000))
    x, covariates = subject(30)
    assert "stray-trials" in faults(trained[0], x.assign(chosen=x["chosen"] + 1), covariates)


def test_covariates_must_be_given_and_must_fit(trained):
    x, covariates = subject(30)
    for wrong, message in [
        (None, "pass covariates="),
        (covariates[:5], "a row for each"),
        (covariates.rename(columns={"contrast": "dose"}), "contrast"),
    ]:
        with pytest.raises(po.InputError, match=message):
            trained[0].posterior(x, covariates=wrong)


@pytest.mark.slow
def test_a_log_density_corrects_a_trained_likelihood(trained):
    known = trained[0].with_problem(problem_of(*subject(40), log_density=choice_density))
    x, covariates = subject(12, LEVELS[:2], seed=2)
    posterior, expected = (
        known.posterior(x, correct=True, covariates=covariates),
        reference(x, covariates),
    )
    assert (posterior.method, posterior.verdict.status) == ("nle, corrected", "passed")
    assert posterior.sample(4000).std(axis=0) == pytest.approx(expected.std(axis=0), rel=0.08)


@pytest.mark.slow
def test_apply_reads_covariates_by_name(trained, tmp_path):
    subjects = {"a": subject(30, seed=3), "b": subject(16, LEVELS[:2], (0.4, 0.5), seed=4)}
    tables = [c.join(x).assign(dataset=name) for name, (x, c) in subjects.items()]
    pd.concat(tables)[["dataset", "contrast", "chosen", "time"]].to_csv(
        tmp_path / "x.csv", index=False
    )
    assert (
        main(["apply", str(trained[1]), str(tmp_path / "x.csv"), "--out", str(tmp_path / "o")]) == 0
    )
    draws = pd.read_csv(tmp_path / "o" / "draws.tsv", sep="\t", index_col=0)
    for name, data in subjects.items():
        assert_right(draws.loc[name].to_numpy(), reference(*data))


@pytest.mark.slow
def test_three_hundred_normal_trials_are_right_and_pass():
    prior = po.Prior({"mu": po.priors.Uniform(-5, 5), "sd": po.priors.LogUniform(0.1, 10)})
    x, rng = np.random.default_rng(0).normal(1, 0.5, 300), np.random.default_rng(1)
    problem = po.Problem(prior, lambda t, rng: rng.normal(*t.T), x, batched=True, replicates=True)
    posterior = po.infer(problem, workers=1)
    sd = x.std() * np.sqrt(300 / stats.chi2.rvs(299, size=4000, random_state=rng))
    assert posterior.verdict.status == "passed", posterior.verdict
    assert_right(posterior.sample(4000), np.column_stack([rng.normal(x.mean(), sd / 300**0.5), sd]))
