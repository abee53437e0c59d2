import numpy as np
import pytest
from scipy import special, stats

from posterity.mixture import StudentMixture, fit_mixture
from posterity.samplers.proposals import defended, fit_proposal
from posterity.samplers.transport_map import fit_transport_map


def ridges(n, rng):
    """A parabola, and a line that is straight between bounds."""
    a, b = rng.standard_normal((2, n))
    share = rng.uniform(0.05, 0.6, n)
    line = special.ndtri([share, 0.9 - share + 0.001 * rng.standard_normal(n)])
    return np.column_stack([a, a**2 + 0.01 * b, *line])


def test_the_mixture_density_is_scipys():
    factors = np.array([[[1, 0], [0.5, 2]], [[0.1, 0], [0, 0.3]]])
    mixture = StudentMixture(np.array([0.7, 0.3]), np.array([[0.0, 0], [3, 1]]), factors, 5)
    u = mixture.sample(20_000, np.random.default_rng(0))
    parts = [
        stats.multivariate_t(m, f @ f.T, 5) for m, f in zip(mixture.means, factors, strict=True)
    ]
    expected = np.log(0.7 * parts[0].pdf(u) + 0.3 * parts[1].pdf(u))
    np.testing.assert_allclose(mixture.log_prob(u), expected)
    first = lambda v: 0.7 * stats.t(5).cdf(v) + 0.3 * stats.t(5, 3, 0.1).cdf(v)  # noqa: E731
    assert stats.kstest(u[:, 0], first).pvalue > 1e-3


def test_em_follows_the_weights():
    rng = np.random.default_rng(0)
    u = rng.uniform(-10, 10, (40_000, 1))
    density = 0.8 * stats.norm(-4, 1).pdf(u[:, 0]) + 0.2 * stats.norm(5, 0.5).pdf(u[:, 0])
    fitted = fit_mixture(u, rng, log_weights=np.log(density), components=2, iterations=40)
    order = np.argsort(fitted.means[:, 0])
    np.testing.assert_allclose(fitted.weights[order], [0.8, 0.2], atol=0.02)
    np.testing.assert_allclose(fitted.factors[order, 0, 0], [1, 0.5], atol=0.03)


def test_the_map_inverts_and_has_the_stated_jacobian():
    u = ridges(3000, np.random.default_rng(0))
    transport = fit_transport_map(u, np.full(len(u), 1 / len(u)))
    assert transport.shears
    assert transport.boxed[2:].all()
    np.testing.assert_allclose(transport.inverse(transport.forward(u)), u, atol=1e-9)
    steps = 1e-6 * np.eye(4)
    slopes = (transport.forward(u[0] + steps) - transport.forward(u[0] - steps)) / 2e-6
    assert transport.log_jacobian(u[:1])[0] == pytest.approx(np.linalg.slogdet(slopes)[1], abs=1e-6)


def test_a_learned_proposal_is_normalised_and_close_on_thin_ridges():
    rng = np.random.default_rng(0)
    proposal = defended([fit_proposal(ridges(4000, rng), np.zeros(4000), rng, 8, 20)], [])
    u = proposal.sample(40_000, rng)
    a, b, shares = u[:, 0], u[:, 1], special.ndtr(u[:, 2:])
    truth = stats.norm.pdf(a) * stats.norm(a**2, 0.01).pdf(b) * stats.norm.pdf(u[:, 2:]).prod(1)
    truth *= stats.uniform(0.05, 0.55).pdf(shares[:, 0]) * stats.norm(0.9, 0.001).pdf(shares.sum(1))
    weights = np.nan_to_num(truth / np.exp(proposal.log_prob(u)))
    assert weights.mean() == pytest.approx(1, abs=0.02)
    assert np.square(weights).mean() < 2


def test_a_mixture_is_refitted_where_only_an_empty_component_has_many_points():
    rng = np.random.default_rng(0)
    u, start = rng.standard_normal((30, 60)), np.full((3, 30), 1e-130)
    start[0, :15] = start[1, 15:] = 1
    mixture = fit_mixture(u, rng, components=4, start=start, iterations=1)
    assert mixture.weights.sum() == pytest.approx(1)
    assert np.isfinite(mixture.log_prob(u)).all()
