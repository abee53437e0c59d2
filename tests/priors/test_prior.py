import numpy as np
import pytest
from scipy import stats

from posterity import InputError, Prior, UnsupportedError, archive, priors


class Triangle:
    """Uniform on 0 < a < b < 1."""

    def sample(self, n, seed):
        return np.sort(np.random.default_rng(seed).random((n, 2)), axis=1)

    def log_prob(self, theta):
        a, b = theta.T
        return np.where((a > 0) & (a < b) & (b < 1), np.log(2), -np.inf)


NORMAL = stats.multivariate_normal([1, -1], [[1, 0.8], [0.8, 1]])
PRIORS = {
    "families": Prior({"a": priors.LogUniform(1e-3, 1e3), "b": priors.Normal(0, 1e3)}),
    "scipy": Prior({"a": stats.beta(2, 3), "b": stats.t(df=4, scale=2)}),
    "newer scipy": Prior({"a": stats.Normal(mu=1, sigma=2), "b": stats.Uniform(a=0, b=3)}),
    "scipy joint": Prior(NORMAL, names=["a", "b"]),
    "joint": Prior(Triangle(), names=["a", "b"]),
    "joint in a box": Prior(Triangle(), names=["a", "b"], bounds=[(0, 1), (0, 1)]),
    "joint beside bounds": Prior(Triangle(), names=["a", "b"], bounds=[(0, np.inf), (-np.inf, 1)]),
}


@pytest.mark.parametrize("prior", PRIORS.values(), ids=PRIORS)
def test_the_map_inverts_and_has_the_stated_jacobian(prior):
    theta = prior.sample(200, seed=1)
    u = prior.to_real(theta)
    np.testing.assert_allclose(prior.from_real(u), theta, rtol=1e-8)
    slopes = (prior.from_real(u + 1e-5) - prior.from_real(u - 1e-5)) / 2e-5
    np.testing.assert_allclose(prior.log_jacobian(theta), -np.log(slopes).sum(axis=1), atol=1e-5)
    np.testing.assert_allclose(
        prior.log_prob_real(u) + prior.log_jacobian(theta), prior.log_prob(theta), atol=1e-8
    )


@pytest.mark.parametrize("prior", PRIORS.values(), ids=PRIORS)
def test_shapes_and_seeds(prior):
    theta = prior.sample(6, seed=3)
    np.testing.assert_array_equal(theta, prior.sample(6, seed=3))
    assert not np.array_equal(theta, prior.sample(6, seed=4))
    assert prior.sample(1).shape == (1, 2)
    assert prior.log_prob(theta[0]).shape == ()
    assert prior.log_prob(theta.reshape(3, 2, 2)).shape == (3, 2)


def test_densities_are_scipys():
    theta = PRIORS["scipy"].sample(2000)
    expected = stats.beta(2, 3).logpdf(theta[:, 0]) + stats.t(4, scale=2).logpdf(theta[:, 1])
    np.testing.assert_allclose(PRIORS["scipy"].log_prob(theta), expected)
    assert stats.kstest(theta[:, 0], stats.beta(2, 3).cdf).pvalue > 1e-3
    np.testing.assert_allclose(PRIORS["scipy joint"].log_prob(theta), NORMAL.logpdf(theta))


@pytest.mark.parametrize("name", ["families", "scipy", "scipy joint"])
def test_built_in_priors_save_whole(name, tmp_path):
    archive.save(tmp_path / "prior", "prior", PRIORS[name])
    loaded = archive.load(tmp_path / "prior", "prior")
    np.testing.assert_array_equal(loaded.sample(5), PRIORS[name].sample(5))


def test_a_users_joint_prior_is_passed_again_on_loading(tmp_path):
    archive.save(tmp_path / "prior", "prior", PRIORS["joint"])
    with pytest.raises(InputError, match="your own Triangle"):
        archive.load(tmp_path / "prior", "prior")
    loaded = archive.load(tmp_path / "prior", "prior", [Triangle()])
    np.testing.assert_array_equal(loaded.sample(5), PRIORS["joint"].sample(5))


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: Prior(stats.multinomial(3, [0.5, 0.5]), ["a", "b"]), UnsupportedError, "discrete"),
        (lambda: Prior({"a": 3.0}), InputError, "the prior of a"),
        (lambda: Prior({"a": stats.beta}), InputError, "its arguments"),
        (lambda: Prior({}), InputError, "needs parameters"),
        (lambda: Prior(NORMAL), InputError, "needs names"),
        (lambda: Prior(NORMAL, names=["a", "b", "c"]), InputError, "gave shape"),
        (lambda: Prior(NORMAL, ["a", "b"], [(0, 1), (0, 1)]), InputError, "outside its bounds"),
        (lambda: PRIORS["families"].log_prob([1, 2, 3]), InputError, "the 2 parameters"),
        (lambda: PRIORS["families"].sample(2, seed=-1), InputError, "seed"),
    ],
)
def test_bad_priors_are_named(build, error, message):
    with pytest.raises(error, match=message):
        build()


def test_labelled_bounds_of_a_joint_prior_are_matched_by_name():
    source = stats.multivariate_normal([0, 50])
    prior = Prior(source, names=["a", "b"], bounds={"b": (30, 70), "a": (-20, 20)})
    assert prior.bounds.tolist() == [[-20, 20], [30, 70]]
