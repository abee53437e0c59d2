"""Discrete priors, and entries of several columns."""

import itertools
import pickle
from collections import Counter

import numpy as np
import pytest
from scipy import stats

from posterity import InputError, Prior, archive, priors
from posterity.priors import Categorical, Dirichlet, Integer, Normal, Ordered
from posterity.priors.dequantisation import log_normal_mass

MIXED = Prior(
    {
        "n": Integer(-2, 5),
        "w": Dirichlet([0.3, 2, 5]),
        "k": priors.LogUniform(0.1, 10),
        "mu": Ordered(Normal(0, 2), 3),
        "b": Normal([0, 10], 1, shape=2),
        "c": Categorical([0.2, 0, 0.8]),
        "m": stats.poisson(3),
        "t": Ordered(Integer(1, 4), 3),
        "v": stats.multivariate_normal([1, 2], [[1, 0.5], [0.5, 1]]),
    }
)


def test_entries_expand_into_named_columns():
    assert MIXED.names[:6] == ("n", "w[0]", "w[1]", "w[2]", "k", "mu[0]")
    assert MIXED.blocks["b"] == slice(8, 10)
    discrete = np.array(MIXED.names)[MIXED.discrete]
    assert discrete.tolist() == ["n", "c", "m", "t[0]", "t[1]", "t[2]"]
    assert MIXED.scales[4] == "log10"
    assert Prior({"a": Normal(0, 1, shape=(2, 2))}).names[1:3] == ("a[0,1]", "a[1,0]")
    assert Prior(MIXED.entries).names == MIXED.names


def test_the_density_is_the_product_of_scipys():
    theta = MIXED.sample(300, seed=1)
    part = {key: theta[:, columns] for key, columns in MIXED.blocks.items()}
    orders = [len(set(itertools.permutations(row))) for row in part["t"]]
    expected = (
        -np.log(8)
        + stats.dirichlet([0.3, 2, 5]).logpdf(part["w"].T)
        + stats.loguniform(0.1, 10).logpdf(part["k"][:, 0])
        + stats.norm(0, 2).logpdf(part["mu"]).sum(axis=1)
        + np.log(6)
        + stats.norm([0, 10]).logpdf(part["b"]).sum(axis=1)
        + np.log(np.where(part["c"][:, 0] == 0, 0.2, 0.8))
        + stats.poisson(3).logpmf(part["m"][:, 0])
        + np.log(np.divide(orders, 4**3))
        + stats.multivariate_normal([1, 2], [[1, 0.5], [0.5, 1]]).logpdf(part["v"])
    )
    np.testing.assert_allclose(MIXED.log_prob(theta), expected)


@pytest.mark.parametrize(
    ("column", "value"), [(0, 0.5), (0, 6), (1, 1.0), (5, 99), (10, 1), (11, -1), (12, 4.5)]
)
def test_values_outside_the_support_have_no_mass(column, value):
    theta = MIXED.sample(1)[0]
    theta[column] = value
    assert MIXED.log_prob(theta) == -np.inf


def test_draws_map_to_a_standard_normal_and_back():
    normal, free = np.random.default_rng(2).standard_normal((4000, MIXED.dim)), MIXED.dequantised
    theta = MIXED.from_real(normal)
    u = MIXED.to_real(theta, seed=3)
    np.testing.assert_allclose(u[:, ~free], normal[:, ~free], atol=1e-7)
    for each in (u, MIXED.to_real(theta)):
        np.testing.assert_allclose(MIXED.from_real(each), theta, rtol=1e-7, atol=1e-12)
    assert stats.kstest(u[:, free], "norm").pvalue.min() > 1e-3
    assert np.abs(np.corrcoef(u.T) - np.eye(MIXED.dim)).max() < 0.06


@pytest.mark.parametrize(
    ("block", "reference"),
    [
        (Dirichlet([0.05, 1, 40, 3]), lambda rng: rng.dirichlet([0.05, 1, 40, 3], 3000)),
        (Ordered(priors.Gamma(2, 3), 4), lambda rng: np.sort(rng.gamma(2, 3, (3000, 4)))),
    ],
    ids=["dirichlet", "ordered"],
)
def test_blocks_draw_as_numpy_does(block, reference):
    ours, theirs = Prior({"a": block}).sample(3000), reference(np.random.default_rng(1))
    assert stats.ks_2samp(ours, theirs).pvalue.min() > 1e-3


def test_each_cell_of_sorted_counts_has_their_mass():
    masses = [0.5, 0.1, 0.15, 0.25]
    prior, expected = Prior({"t": Ordered(Categorical(masses), 4)}), Counter()
    for draw in itertools.product(range(4), repeat=4):
        expected[tuple(sorted(draw))] += np.take(masses, draw).prod()
    theta, log_masses = np.array(list(expected)), np.log(list(expected.values()))
    np.testing.assert_allclose(prior.log_prob(theta), log_masses)
    np.testing.assert_allclose(log_normal_mass(*prior.cells(theta)).sum(axis=1), log_masses)


@pytest.mark.parametrize(
    "source",
    [
        stats.poisson(3),
        stats.poisson(1e6),
        stats.binom(10, 0.3, loc=2),
        stats.nbinom(2, 0.05),
        stats.bernoulli(0.1),
        stats.randint(0, 10**9),
        stats.dlaplace(0.5),
        stats.rv_discrete(values=([0.5, 2, 7], [0.2, 0.3, 0.5])),
    ],
)
def test_scipys_discrete_distributions_keep_their_masses_and_save_whole(source, tmp_path):
    archive.save(tmp_path / "prior", "prior", Prior({"n": source}))
    marginal = archive.load(tmp_path / "prior", "prior").marginals["n"]
    levels = np.array([1e-9, 0.013, 0.31, 0.77, 0.999, 1 - 1e-9]) * (1 - 1e-11)
    values = source.ppf(levels)
    np.testing.assert_allclose(marginal.quantile(levels), values, atol=0, rtol=2e-9)
    np.testing.assert_allclose(marginal.log_prob(values), source.logpmf(values), atol=1e-7)
    np.testing.assert_allclose(marginal.cdf(values + 0.25), source.cdf(values), atol=1e-7)
    np.testing.assert_array_equal(marginal.from_real(marginal.to_real(values)), values)


def test_a_mixed_prior_saves_and_pickles(tmp_path):
    archive.save(tmp_path / "prior", "prior", MIXED)
    for copy in (archive.load(tmp_path / "prior", "prior"), pickle.loads(pickle.dumps(MIXED))):
        np.testing.assert_array_equal(copy.sample(5), MIXED.sample(5))
        assert copy.blocks == MIXED.blocks


def test_the_other_ways_to_write_a_vector():
    gamma = priors.Gamma(3, 2)
    assert priors.Gamma(shape=3, scale=2) == gamma
    assert Prior({"g": priors.Gamma(3, 2, shape=2)}).marginals == {"g[0]": gamma, "g[1]": gamma}
    assert Prior({"c": Categorical([0.5, 0.5], shape=3)}).discrete.tolist() == [True] * 3
    assert Prior({"a": [gamma, stats.poisson(2)]}).discrete.tolist() == [False, True]
    assert Prior({"a": stats.uniform([0, 5], 1)}).bounds.tolist() == [[0, 1], [5, 6]]
    assert Prior({"w": stats.dirichlet([1, 2])}).entries == {"w": Dirichlet([1, 2])}


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Integer(1, 2.5), "high must be a whole number"),
        (lambda: Integer(3, 3), "two possible values"),
        (lambda: Categorical([0.2, 0.7]), "sum to 1"),
        (lambda: Categorical([1.5, -0.5]), "none negative"),
        (lambda: Dirichlet(3), "a list of 2"),
        (lambda: Dirichlet([1, 0]), "at least 0.01"),
        (lambda: Ordered(Normal(0, 1), 1), "Ordered: size"),
        (lambda: Ordered(Normal(0, 1, shape=2), 2), "Ordered: expected a prior"),
        (lambda: Normal(0, 1, shape=0), "Normal: shape"),
        (lambda: Normal(0, 1, shape=10**9), "the most is"),
        (lambda: Normal([0, 1], 1, shape=3), "does not fit"),
        (lambda: Normal([0, 1], 1), "unless shape="),
        (lambda: Prior({"n": stats.poisson}), "of n: give the SciPy distribution its arguments"),
        (lambda: Prior({"n": stats.geom(1e-8)}), "of n: .* more than"),
        (lambda: Prior({"w": Dirichlet([1, 1]), "w[0]": Normal(0, 1)}), "names repeat"),
    ],
)
def test_bad_entries_are_named(build, message):
    with pytest.raises(InputError, match=message):
        build()
