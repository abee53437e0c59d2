"""`covariates` and `log_density`, as arguments of `Problem`."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from trial_problems import LINE, line, line_density, line_problem

import posterity as po
from posterity.simulation import Runner, Store
from posterity.simulation.datasets import Datasets

THETA = np.array([[0.5, 1.0], [-1.0, 0.7]])


def echo(theta, rng, covariates):
    return covariates @ [1.0, 10.0]


def echoing(covariates, observed=(1.0, 2.0, 3.0), **options):
    return po.Problem(LINE, echo, observed, replicates=True, covariates=covariates, **options)


TABLE = pd.DataFrame({"side": [1, 2, 3], "dose": [0.1, 0.2, 0.3]})


@pytest.mark.parametrize("batched", [False, True])
def test_each_simulation_gets_its_own_trials_covariates(batched):
    problem = echoing(TABLE, (1.0, np.nan, 3.0), batched=batched)
    theta = np.tile(THETA[0], (4, 1))
    assert problem.simulate(theta, workers=1)[:, 0] == pytest.approx([2, 4, 6, 2])
    swapped = TABLE[["dose", "side"]]
    assert problem.simulate(theta[:3], workers=1, covariates=swapped)[:, 0] == pytest.approx(
        [2, 4, 6]
    )
    runner = Runner(problem, workers=1, isolate=False)
    (one, _) = Datasets(runner).at(THETA).x
    assert one == pytest.approx(np.array([[2, 1, 0.1], [np.nan] * 3, [6, 3, 0.3]]), nan_ok=True)
    x = runner.from_prior(7)[1]
    assert x[:, 0] == pytest.approx(x[:, 1:] @ [1, 10])


def test_rows_are_matched_by_their_labels():
    observed = pd.Series([1.0, 2.0, 3.0], index=["a", "b", "c"])
    problem = echoing(TABLE.set_axis(["c", "a", "b"]), observed)
    assert problem.covariates[:, 0].tolist() == [2, 3, 1]


@pytest.mark.parametrize(
    ("covariates", "message"),
    [
        (TABLE[:2], "a row for each of the 3 trials"),
        (TABLE.assign(dose=[0.1, None, 0.3]), "row 2 has no finite value for 'dose'"),
        (TABLE.assign(side=["left", "right", "left"]), "the column 'side' must hold numbers"),
        (np.zeros((3, 2, 2)), "has shape"),
    ],
)
def test_bad_covariates_are_named(covariates, message):
    with pytest.raises(po.InputError, match=message):
        echoing(covariates)


def test_covariates_need_replicates_and_functions_that_take_them():
    with pytest.raises(po.InputError, match="replicates=True"):
        po.Problem(LINE, echo, [1.0, 2.0, 3.0], covariates=TABLE)
    with pytest.raises(po.InputError, match=r"\(theta, x, covariates\)"):
        echoing(TABLE, log_density=lambda theta, x: 0.0)


def test_a_folder_refuses_other_covariates(tmp_path):
    with Store(tmp_path, problem := echoing(TABLE)) as store:
        Runner(problem, workers=1, isolate=False, store=store).from_prior(5)
    with pytest.raises(po.InputError, match="the covariates differ"):
        Store(tmp_path, echoing(2 * TABLE))


def by_rows(theta, x, covariates):
    return stats.norm.logpdf(x[0], theta[0] * covariates[0], theta[1])


def summed(theta, x, covariates):
    return np.sum(by_rows(theta, x, covariates))


def with_scalars(theta, x, covariates):
    return math.log(stats.norm.pdf(float(x[0]), theta[0] * covariates[0], theta[1]))


def of_the_mean(theta, x, covariates):
    """Right for one trial, and wrong for several at once."""
    return stats.norm.logpdf(np.mean(x), theta[0] * np.mean(covariates), theta[1])


@pytest.mark.parametrize("density", [by_rows, summed, line_density])
def test_numpy_code_for_one_trial_is_called_for_all_at_once(density):
    calls = []

    def counted(theta, x, covariates):
        calls.append(1)
        return density(theta, x, covariates)

    slow, quick = (line_problem(300, batched=False, log_density=f) for f in (with_scalars, counted))
    assert quick.log_likelihood(THETA[0]) == pytest.approx(slow.log_likelihood(THETA[0]))
    assert 0 < len(calls) < 15


@pytest.mark.parametrize("density", [line_density, by_rows, summed, with_scalars, of_the_mean])
def test_a_log_density_gives_the_likelihood_however_it_is_written(density):
    problem = line_problem(20, batched=density is line_density, log_density=density)
    x, c = problem.observed[:, 0].copy(), problem.covariates[:, 0]
    x[3] = np.nan
    terms = np.nan_to_num(stats.norm.logpdf(x, THETA[:, :1] * c, THETA[:, 1:]))
    other = problem.observing(x)
    assert other.pointwise_log_likelihood(THETA) == pytest.approx(terms)
    assert other.log_likelihood(THETA, workers=1) == pytest.approx(terms.sum(axis=1))
    fewer = problem.observing(x[:3], c[:3]).fix(sd=1.0)
    assert fewer.log_likelihood([0.5]) == pytest.approx(terms[0, :3].sum())


def test_a_log_density_of_a_whole_dataset_has_no_rows():
    def density(theta, x):
        return stats.norm.logpdf(x, *theta).sum()

    problem = po.Problem(LINE, None, [0.0, 1.0], log_density=density)
    assert problem.observing([2.0, 3.0]).log_likelihood(THETA[0]) == density(THETA[0], [2, 3])
    with pytest.raises(po.UnsupportedError):
        problem.pointwise_log_likelihood(THETA)


def test_a_log_density_that_sums_its_batch_is_refused():
    problem = line_problem(simulator=line, log_density=lambda *each: line_density(*each).sum())
    with pytest.raises(po.InputError, match="must return a value for each"):
        po.infer(problem, workers=1)
