import numpy as np
import pytest
from arviz_stats import ess, rhat
from arviz_stats.base import array_stats
from closed_forms import gaussian_problem
from scipy import signal

import posterity as po
from posterity.results import Pool
from posterity.samplers.chain_statistics import bulk_size, rank_rhat, tail_size
from posterity.samplers.diagnostics import convergence


def short_chains(correlation, chains=400, length=10, columns=1):
    """Stationary AR(1) chains, end to end, and the effective size of their mean."""
    noise = np.random.default_rng(0).standard_normal((chains, length, columns))
    noise[:, 1:] *= np.sqrt(1 - correlation**2)
    draws = signal.lfilter([1], [1, -correlation], noise, axis=1)
    lags = np.abs(np.subtract.outer(np.arange(length), np.arange(length)))
    return draws.reshape(-1, columns), chains / np.mean(correlation**lags)


@pytest.mark.parametrize("correlation", [0.0, 0.7, 0.99])
def test_arviz_finds_the_true_effective_size_of_short_chains(correlation, tmp_path):
    (draws, effective), names = short_chains(correlation, columns=9), tuple("abcdefghi")
    po.Posterior(Pool(draws, chain=np.arange(4000) // 10), names).save(tmp_path / "saved")
    tree = po.load_posterior(tmp_path / "saved").to_arviz()
    sizes = ess(tree).to_dataset().to_array().values
    assert np.median(sizes) == pytest.approx(effective, rel=0.2)
    assert convergence(draws, names).values["ess_bulk"] == pytest.approx(sizes.min())
    np.testing.assert_array_equal(tree["sample_stats"]["sampler_chain"][0, 8:12], [0, 0, 1, 1])


def test_asking_for_more_draws_than_are_held_claims_no_more():
    draws, effective = short_chains(0.7, chains=100)
    tree = po.Posterior(Pool(draws, chain=np.arange(1000) // 10), ("a",)).to_arviz(8000)
    assert float(ess(tree)["a"]) == pytest.approx(effective, rel=0.3)


def test_ensembles_that_differ_in_place_or_spread_do_not_pass():
    draws, _ = short_chains(0.0)
    assert convergence(draws, ["a"]).status == "passed"
    second = np.arange(4000)[:, None] >= 2000
    for other in (draws + 0.4 * second, draws * (1 + 0.6 * second)):
        finding = convergence(np.hstack([draws, other]), ["a", "b"])
        assert finding.status == "doubtful" and "draws of b" in finding.message


@pytest.mark.parametrize("method", ["abc-mcmc", "bsl"])
def test_likelihood_free_chains_reach_arviz_in_their_order(method):
    options = {"simulations": 20_000, "workers": 1, "check_simulations": 0}
    posterior = po.infer(gaussian_problem(), method, **options)
    tree, name = posterior.to_arviz(), posterior.names[0]
    states = tree["posterior"][name].values
    assert states.shape == (4, 1000)
    assert np.all(np.diff(tree["sample_stats"]["sampler_chain"].values.ravel()) >= 0)
    assert float(ess(tree)[name]) < 1.2 * len(np.unique(states)) < 4000
    assert float(rhat(tree)[name]) < 1.05
    assert states.mean() == pytest.approx(posterior.sample(4000)[:, 0].mean(), abs=0.05)


@pytest.mark.filterwarnings("ignore::RuntimeWarning:arviz_stats")
@pytest.mark.parametrize("length", [10, 11, 25, 1000])
@pytest.mark.parametrize("correlation", [-0.6, 0.0, 0.7, 0.999])
@pytest.mark.parametrize("change", [np.exp, np.round, np.sort])
def test_the_statistics_are_those_of_arviz(length, correlation, change):
    draws, _ = short_chains(correlation, chains=4, length=length, columns=20)
    for chains in change(draws.T.reshape(20, 4, length)):
        tail = array_stats.ess(chains, method="tail", prob=(0.05, 0.95))
        theirs = [array_stats.rhat(chains), array_stats.ess(chains, method="bulk"), tail]
        ours = [rank_rhat(chains), bulk_size(chains), tail_size(chains)]
        np.testing.assert_allclose(ours, theirs, rtol=1e-9)


def test_a_parameter_that_never_moves_does_not_pass():
    assert convergence(np.ones((400, 1)), ["a"]).status == "doubtful"
