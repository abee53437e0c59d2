import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from posterity import InputError, priors
from posterity.priors import petab_prior

V1_ARGUMENTS = {
    "uniform": (0.5, 6),
    "normal": (3, 1.5),
    "laplace": (3, 1),
    "logNormal": (0.5, 0.6),
    "logLaplace": (0.5, 0.4),
    "parameterScaleUniform": (0.1, 1.9),
    "parameterScaleNormal": (0.6, 0.5),
    "parameterScaleLaplace": (0.6, 0.3),
}
V2_REFERENCES = {
    "uniform": ((0.5, 6), stats.uniform(0.5, 5.5)),
    "log-uniform": ((0.5, 6), stats.loguniform(0.5, 6)),
    "normal": ((3, 1.5), stats.norm(3, 1.5)),
    "log-normal": ((0.5, 0.6), stats.lognorm(0.6, scale=np.exp(0.5))),
    "laplace": ((3, 1), stats.laplace(3, 1)),
    "log-laplace": ((0.5, 0.4), stats.loglaplace(1 / 0.4, scale=np.exp(0.5))),
    "cauchy": ((3, 2), stats.cauchy(3, 2)),
    "gamma": ((3, 0.7), stats.gamma(3, scale=0.7)),
    "exponential": ((2,), stats.expon(scale=2)),
    "rayleigh": ((2,), stats.rayleigh(scale=2)),
    "chisquare": ((4,), stats.chi2(4)),
}
NO_BOUNDS = (-np.inf, np.inf)
LEVELS = np.linspace(0.02, 0.98, 13)


def mass(prior, scaled=False):
    edges = prior.quantile(
        [1e-10, 1e-6, 1e-3, *LEVELS, 1 - 1e-3, 1 - 1e-6, 1 - 1e-10], scaled=scaled
    )
    pieces = itertools.pairwise(edges)
    return sum(integrate.quad(lambda v: prior.pdf(v, scaled=scaled), a, b)[0] for a, b in pieces)


@pytest.mark.parametrize("bounds", [(1.0, 4.0), None])
@pytest.mark.parametrize("scale", ["lin", "log", "log10"])
@pytest.mark.parametrize("kind", V1_ARGUMENTS)
def test_v1_priors_agree_with_the_petab_library(kind, scale, bounds):
    from petab.v1.priors import Prior as LibraryPrior

    arguments = V1_ARGUMENTS[kind]
    if bounds is None and kind in ("normal", "laplace") and scale != "lin":
        bounds = (0.0, np.inf)  # A log scale cannot hold their negative half.
    theirs = LibraryPrior(kind, arguments, bounds, scale)
    ours = petab_prior(
        kind, arguments, version=1, bounds=bounds or NO_BOUNDS, parameter_scale=scale
    )
    theta, z = ours.quantile(LEVELS), ours.quantile(LEVELS, scaled=True)
    np.testing.assert_allclose(ours.pdf(theta), theirs.pdf(theta), rtol=1e-9)
    for rescale in (False, True):
        np.testing.assert_allclose(
            ours.pdf(z, scaled=True, rescale=rescale),
            theirs.pdf(z, x_scaled=True, rescale=rescale),
            rtol=1e-9,
        )
    assert mass(ours) == pytest.approx(1, abs=1e-6)
    assert mass(ours, scaled=True) == pytest.approx(1, abs=1e-6)
    draws = ours.sample(2000, scaled=True)
    assert stats.kstest(draws, lambda v: ours.cdf(v, scaled=True)).pvalue > 1e-3


@pytest.mark.parametrize("bounds", [NO_BOUNDS, (1.0, 4.0), (3.5, np.inf)])
@pytest.mark.parametrize("kind", V2_REFERENCES)
def test_v2_priors_agree_with_scipy(kind, bounds):
    arguments, reference = V2_REFERENCES[kind]
    ours = petab_prior(kind, arguments, version=2, bounds=bounds)
    below, kept = reference.cdf(bounds[0]), np.diff(reference.cdf(bounds))[0]
    theta = reference.ppf(below + kept * LEVELS)
    np.testing.assert_allclose(ours.quantile(LEVELS), theta, rtol=1e-9)
    np.testing.assert_allclose(ours.cdf(theta), LEVELS, rtol=1e-9)
    np.testing.assert_allclose(ours.pdf(theta), reference.pdf(theta) / kept, rtol=1e-9)


def test_bounds_truncate_and_do_not_clip():
    draws = priors.Normal(0, 1, bounds=(0, 10)).sample(100_000)
    assert draws.min() > 0
    assert draws.mean() == pytest.approx(np.sqrt(2 / np.pi), abs=0.007)
    assert priors.Normal(4, 2, bounds=(0, 10)).log_prob(5) == pytest.approx(-1.7126905262)
    assert np.all(priors.Normal(4, 2, bounds=(0, 10)).log_prob([-1e-9, 11, np.nan]) == -np.inf)


@pytest.mark.parametrize(
    ("prior", "mean"),
    [
        (priors.Normal(0, 1, bounds=(40, 41)), 40.025),
        (priors.Normal(0, 1, bounds=(-41, -40)), -40.025),
        (priors.Laplace(0, 1, bounds=(2000, 2050)), 2001),
        (priors.Exponential(1, bounds=(2000, 2050)), 2001),
        (priors.Rayleigh(1, bounds=(100, 101)), 100.01),
        (priors.Gamma(3, 1, bounds=(2000, 2050)), 2001.001),
        (priors.Gamma(400, 1, bounds=(0, 1)), 400 / 401),
        (priors.Cauchy(0, 1, bounds=(1e20, 2e20)), 2e20 * np.log(2)),
    ],
    ids=repr,
)
def test_far_tails(prior, mean):
    draws = prior.sample(4000)
    assert abs(draws.mean() - mean) < 4 * draws.std() / np.sqrt(len(draws))
    assert mass(prior) == pytest.approx(1, abs=1e-6)


def test_parameter_scale_priors_describe_the_scaled_value():
    prior = priors.ParameterScaleUniform(-3, 1, bounds=(1e-3, 10), parameter_scale="log10")
    assert prior.quantile(0.5) == pytest.approx(0.1)
    assert prior.pdf([-3, 0, 1], scaled=True) == pytest.approx(0.25)


@given(st.floats(-12, 12), st.floats(0.01, 12), st.sampled_from(["log", "log10"]))
def test_the_bounds_themselves_are_inside(exponent, decades, scale):
    bounds = (10**exponent, 10 ** (exponent + decades))
    limits = np.log(bounds) if scale == "log" else np.log10(bounds)
    scaled = priors.ParameterScaleUniform(*limits, bounds=bounds, parameter_scale=scale)
    for prior in (scaled, priors.LogUniform(*bounds)):
        assert np.isfinite(prior.log_prob(bounds)).all()
        assert np.isfinite(prior.to_real(np.array(bounds))).all()


@given(
    st.sampled_from([kind for kind in V2_REFERENCES if "uniform" not in kind]),
    st.floats(0.01, 300),
    st.floats(0.01, 100),
)
def test_quantiles_invert_the_cdf_under_any_truncation(kind, low, width):
    prior = petab_prior(kind, V2_REFERENCES[kind][0], version=2, bounds=(low, low + width))
    theta = prior.quantile(LEVELS)
    assert np.all((low <= theta) & (theta <= low + width))
    np.testing.assert_allclose(prior.cdf(theta), LEVELS, atol=1e-7)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: priors.Normal(0, -1), "scale must be positive"),
        (lambda: priors.Normal(np.nan, 1), "location must be one finite number"),
        (lambda: priors.Normal(0, 1, bounds=(2, 1)), "lower bound must lie below"),
        (lambda: priors.Uniform(1, 1), "must lie below high"),
        (lambda: priors.Uniform(0, np.inf), "high must be one finite number"),
        (lambda: priors.Uniform(0, 1, bounds=(2, 3)), "no mass between the bounds"),
        (lambda: priors.LogUniform(0, 1), "low must be positive"),
        (lambda: priors.Normal(0, 1, parameter_scale="log"), "lower bound of at least 0"),
        (lambda: priors.Normal(0, 1, parameter_scale="ln"), "parameter_scale must be one of"),
        (lambda: petab_prior("gauss", (0, 1), version=1, bounds=(0, 1)), "unknown prior type"),
        (lambda: petab_prior("normal", (0,), version=2, bounds=(0, 1)), "takes location;scale"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises(InputError, match=message):
        build()


def test_a_family_that_is_not_here_points_to_scipy():
    with pytest.raises(AttributeError, match=r"no 'Beta'.*scipy\.stats\.beta"):
        priors.Beta(2, 5)
