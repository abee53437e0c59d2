"""Every density is held to what it claims, with arbitrary weights and in the user's units."""

import functools

import jax
import numpy as np
import pytest
from estimator_cases import model_g, quick, shaken
from scipy import special, stats

import posterity as po
from posterity.estimators import densities
from posterity.estimators.densities.mixture import _triangles
from posterity.estimators.densities.series import BASES, basis_values, repaired
from posterity.priors import LogUniform, Normal

PRIOR = po.Prior({"k": LogUniform(1e-3, 1e3), "b": Normal(5, 1000)})
X = np.array([0.3, -0.4])
CASES = {name: densities.Density.resolve(name) for name in densities.Density.names()}
VARIANTS = {
    "diagonal": densities.Mixture(3, "diagonal"),
    "two layers": densities.Spline(layers=2),
    "separable": densities.Transport(separable=True),
    "wavelet": densities.Series("wavelet"),
    "fourier": densities.Series("fourier"),
}
EVERY = CASES | VARIANTS


def those(holds):
    return [
        pytest.param(name, marks=[pytest.mark.slow] * (name in ("wavelet", "fourier", "diagonal")))
        for name, density in EVERY.items()
        if holds(density)
    ]


@functools.cache
def arbitrary(name, size=None):
    rng = np.random.default_rng(0)
    theta = PRIOR.sample(2000, rng)
    x = PRIOR.to_real(theta) @ [[1, 0.5], [0.5, 1]] + 0.5 * rng.standard_normal((2000, 2))
    # Series, and splines of splines, soon get too jagged to integrate.
    size = size or (0.01 if EVERY[name].name == "series" or name == "two layers" else 0.04)
    return shaken(quick(EVERY[name]).prepare(theta, x, PRIOR).fitted, size)


def test_the_design_names_are_all_there():
    named = (
        "gaussian mixture spline transport riemann quantile series ratio generator flow-matching"
    )
    assert set(CASES) == {*named.split(), "autoregressive"}


@pytest.mark.parametrize("name", those(lambda density: density.has_log_prob))
def test_density_integrates_to_one_and_draws_follow_it(name):
    fitted = arbitrary(name)
    draws = PRIOR.to_real(fitted.sample(X, 6000))
    # Quasi-random points, since a grid would beat against bins and knots.
    cover = stats.t(8, draws.mean(axis=0), 1.3 * draws.std(axis=0))
    points = cover.ppf(
        stats.qmc.Sobol(2, seed=0).random(2 ** (13 if name == "flow-matching" else 17))
    )
    theta = PRIOR.from_real(points)
    log_prob = fitted.log_prob(theta, X) - PRIOR.log_jacobian(theta)
    weights = np.exp(log_prob - cover.logpdf(points).sum(axis=1))
    if name != "ratio":
        assert weights.mean() == pytest.approx(1, abs=0.01)
    for direction in ([1, 0], [0, 1], [1, 1], [1, -1]):
        order = np.argsort(points @ direction)
        cdf = np.cumsum(weights[order]) / weights.sum()
        levels = np.interp(draws @ direction, points[order] @ direction, cdf)
        assert stats.kstest(levels, "uniform").statistic < 0.03
    assert len(np.unique(draws, axis=0)) > 0.99 * len(draws)


@pytest.mark.parametrize("name", those(lambda density: density.has_cdf))
def test_draws_follow_the_cdf_and_quantiles_invert_it(name):
    fitted = arbitrary(name)
    levels = fitted.cdf(fitted.sample(X, 4000), X)
    assert max(stats.kstest(column, "uniform").statistic for column in levels.T) < 0.03
    assert abs(np.corrcoef(levels.T)[0, 1]) < 0.05
    wanted = special.ndtr(np.random.default_rng(1).uniform(-3, 3, (400, 2)))
    np.testing.assert_allclose(fitted.cdf(fitted.quantile(wanted, X), X), wanted, atol=2e-4)


@pytest.mark.parametrize("name", ["mixture", "autoregressive", "spline", "riemann", "transport"])
def test_a_factor_knows_its_integrals(name):
    network, grid = arbitrary(name).network, np.linspace(-12, 12, 24001, dtype=np.float32)

    @jax.jit
    def claims():
        law = network.law(X.astype(np.float32))
        factor = jax.tree.map(lambda leaf: leaf[1], law.density.factors(law.p, grid[[12500, 0]]))
        levels = (np.arange(500, dtype=np.float32) + 0.5) / 500
        powers = [factor.powers(0.0, beta, levels)[1] for beta in (2, 1.5)]
        return jax.vmap(factor.log_prob)(grid), [
            *powers,
            factor.crps(0.4, levels),
            *factor.moments(),
        ]

    log_prob, claimed = claims()
    q, step = np.exp(np.float64(log_prob)), 1e-3
    crps = ((np.cumsum(q) * step - (grid >= 0.4)) ** 2).sum()
    mean = q @ grid * step
    expected = [q @ q, (q**1.5).sum(), crps, q @ grid, q @ (grid - mean) ** 2]
    np.testing.assert_allclose(claimed, step * np.array(expected), rtol=0.02, atol=0.005)


def test_a_jagged_flow_has_the_density_of_its_jacobian():
    network = arbitrary("two layers", 0.04).network

    def both(noise):
        law = network.law(X.astype(np.float32))
        draw = functools.partial(law.density.draw, law.p)
        return law.log_prob(draw(noise)), jax.jacfwd(draw)(noise)

    noise = np.random.default_rng(0).standard_normal((200, 2), dtype=np.float32)
    log_prob, jacobians = jax.jit(jax.vmap(both))(noise)
    expected = stats.norm.logpdf(noise).sum(axis=1) - np.linalg.slogdet(jacobians)[1]
    np.testing.assert_allclose(log_prob, expected, atol=0.02)


def test_what_a_density_lacks_is_refused():
    with pytest.raises(po.UnsupportedError, match="no density"):
        arbitrary("generator").log_prob([1.0, 0.0], X)
    with pytest.raises(po.UnsupportedError, match="CDF"):
        arbitrary("two layers").cdf([1.0, 0.0], X)


@pytest.mark.parametrize("dim", [2, 3, 6, 7])
def test_every_entry_of_a_covariance_is_free(dim):
    values = np.arange(1.0, 1 + dim * (dim // 2))
    lower = np.asarray(_triangles(values, dim))[0][np.tril_indices(dim, -1)]
    assert lower.all()
    assert len(set(lower)) == len(lower)


@pytest.mark.parametrize("basis", BASES)
def test_bases_are_orthonormal(basis):
    values = np.c_[np.ones(1024), basis_values(basis, (np.arange(1024) + 0.5) / 1024, 20)]
    np.testing.assert_allclose(values.T @ values / 1024, np.eye(21), atol=1e-9)


def test_repair_lowers_the_positive_part_to_unit_mass():
    unit = (np.arange(2000) + 0.5) / 2000
    # (8u − 3 − ξ)₊ has unit mass at ξ = 1.
    np.testing.assert_allclose(repaired(8 * unit - 3), np.maximum(8 * unit - 4, 0), atol=1e-4)


def test_a_sparse_map_ignores_what_is_not_a_parent():
    rng = np.random.default_rng(0)
    theta, x = np.cumsum(rng.standard_normal((500, 3)), axis=1), rng.standard_normal(500)
    sparse = densities.Transport(parents=((), (0,), (1,)))
    fitted = shaken(quick(sparse).prepare(theta, x).fitted, 0.1)
    before, after = fitted.to_normal([[0, 1, 1], [1, 1, 1]], [0.0])
    assert before[2] == after[2]
    assert before[1] != after[1]


@pytest.mark.parametrize(
    "density",
    [
        densities.Autoregressive(2),
        pytest.param(densities.Riemann(8), marks=pytest.mark.slow),
        pytest.param(densities.Spline(4, layers=2), marks=pytest.mark.slow),
        pytest.param(densities.Transport(separable=True), marks=pytest.mark.slow),
    ],
)
def test_a_long_chain_is_the_same_whether_swept_or_masked(density, monkeypatch):
    rng = np.random.default_rng(0)
    theta, x = rng.standard_normal((500, 9)), rng.standard_normal((500, 2))
    network = shaken(quick(density).prepare(theta, x).fitted, 0.05).network
    z, dataset = rng.standard_normal((2, 9), np.float32), X.astype(np.float32)

    def answers(network):
        law = network.law(dataset)
        return law.log_prob(z[0]), law.density.draw(law.p, z[1])

    def with_gradient():
        return jax.tree.leaves(jax.jit(jax.value_and_grad(answers, has_aux=True))(network))

    swept = with_gradient()
    monkeypatch.setattr(densities.chain, "_LONGEST_MASKED", 9)
    for found, expected in zip(swept, with_gradient(), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-3, rtol=1e-3)


def test_quantiles_are_not_ruined_by_one_far_point():
    theta, x = model_g(2000)
    fitted = quick("quantile").prepare(theta, x).fitted
    # A normal tail would give about -1,250 at 50 standard deviations.
    assert fitted.log_prob([50 * 0.5**0.5], [0.0]) > -30
    assert fitted.sample([0.0], 20_000).var() == pytest.approx(0.5, rel=0.08)


@pytest.mark.parametrize(
    "make",
    [
        lambda: densities.Mixture(components=0),
        lambda: densities.Gaussian(covariance="banded"),
        lambda: densities.Series(basis="haar"),
        lambda: densities.Transport(parents=((1,), ())),
        lambda: densities.Riemann(bins=2.5),
        lambda: po.Estimator(density="splin"),
    ],
)
def test_bad_options_are_refused(make):
    with pytest.raises(po.InputError):
        make()
