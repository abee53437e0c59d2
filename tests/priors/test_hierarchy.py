import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from posterity import Prior, archive, priors
from posterity.errors import InputError
from posterity.priors.lkj import Correlations

HALF = priors.Normal(0, 0.5, bounds=(0, np.inf))


def three_scales(correlated):
    return Prior(
        {
            "a": priors.Varying(priors.Normal(1, 2), sd=HALF, correlated=correlated),
            "noise": priors.Exponential(1),
            "b": priors.Varying(priors.LogNormal(0, 1), sd=HALF, scale="log"),
            "c": priors.Varying(stats.beta(2, 2), HALF, "logit", correlated=correlated),
        }
    ).for_groups(["x", "y"])


def test_the_population_comes_first_and_each_group_sees_its_own_values():
    prior = three_scales(True)
    assert prior.population.names == ("a", "a_sd", "noise", "b", "b_sd", "c", "c_sd", "a_c_corr")
    assert prior.names[8:] == ("a[x]", "a[y]", "b[x]", "b[y]", "c[x]", "c[y]")
    seen = np.array(prior.names)[prior.hierarchy.group_columns]
    assert seen.tolist() == [["a[x]", "noise", "b[x]", "c[x]"], ["a[y]", "noise", "b[y]", "c[y]"]]


def test_the_density_is_that_of_scipy():
    prior = three_scales(True)
    theta = prior.sample(5, seed=1)
    for row, found in zip(theta, prior.log_prob(theta), strict=True):
        a, a_sd, noise, b, b_sd, c, c_sd, r = row[:8]
        own_a, own_b, own_c = row[8:].reshape(3, 2)
        covariance = [[a_sd**2, r * a_sd * c_sd], [r * a_sd * c_sd, c_sd**2]]
        pair = stats.multivariate_normal([a, special.logit(c)], covariance)
        expected = [
            stats.norm(1, 2).logpdf(a) + stats.expon.logpdf(noise) + stats.lognorm(1).logpdf(b),
            stats.beta(2, 2).logpdf(c) + stats.beta(2, 2, -1, 2).logpdf(r),
            stats.halfnorm(0, 0.5).logpdf([a_sd, b_sd, c_sd]).sum(),
            stats.lognorm(b_sd, scale=b).logpdf(own_b).sum(),
            pair.logpdf(np.column_stack([own_a, special.logit(own_c)])).sum(),
            -np.log(own_c * (1 - own_c)).sum(),
        ]
        assert found == pytest.approx(sum(expected))


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.integers(2, 5))
def test_the_map_to_the_reals_carries_the_density(seed, size):
    for block in (Correlations(tuple("abcde"[:size])), three_scales(size % 2 == 0).structure):
        u = np.random.default_rng(seed).standard_normal((1, len(block.bounds)))
        theta, steps = block.from_real(u), 1e-6 * np.eye(u.size)
        np.testing.assert_allclose(block.to_real(theta), u, atol=1e-7)
        jacobian = (block.from_real(u + steps) - block.from_real(u - steps)) / 2e-6
        volume = np.linalg.slogdet(jacobian)[1]
        assert block.log_prob(theta) + volume == pytest.approx(block.log_prob_real(u), abs=1e-5)


def test_values_outside_the_support_have_no_density():
    prior = three_scales(True)
    for name, value in (("a_sd", -1), ("a_sd", 0), ("b[x]", -1), ("c[y]", 2), ("a_c_corr", 1.5)):
        theta = prior.sample(1)
        theta[0, prior.names.index(name)] = value
        assert prior.log_prob(theta) == -np.inf


def test_it_is_saved_whole(tmp_path):
    prior = three_scales(True)
    archive.save(tmp_path / "prior", "prior", prior)
    again = archive.load(tmp_path / "prior", "prior")
    assert again.names == prior.names
    np.testing.assert_array_equal(again.sample(3), prior.sample(3))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: priors.Varying(priors.Normal(0, 1), HALF, "log"), r"typical.*bounds=\(0, np.inf"),
        (lambda: priors.Varying(HALF, priors.Normal(0, 1)), "sd is Normal"),
        (lambda: priors.Varying(HALF, 0.3), "sd: expected a prior"),
        (lambda: priors.Varying(HALF, HALF, "probit"), "scale must be"),
        (lambda: priors.Varying(priors.Integer(1, 3), HALF), "continuous"),
        (lambda: Prior({"a": priors.Varying(HALF, HALF, correlated=True)}), "needs two"),
        (lambda: Prior({"a": priors.Varying(HALF, HALF), "a_sd": HALF}), "rename"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(InputError, match=message):
        make()
