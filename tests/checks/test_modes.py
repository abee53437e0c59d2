"""The note on modes: each with its weight and place, and none where there is one."""

import numpy as np
import pytest
from closed_forms import finding

import posterity as po
from posterity.checks.multimodality import find_modes, mode_notes

N = 4000


def normal(rng, dim=1):
    return rng.standard_normal((N, dim))


def which(rng, *weights):
    return rng.choice(len(weights), (N, 1), p=weights)


def curve(function):
    def draw(rng):
        x = normal(rng)
        return np.hstack([x, function(x) + 0.05 * normal(rng)])

    return draw


def ring(rng):
    angle = rng.uniform(0, 2 * np.pi, (N, 1))
    return (1 + 0.02 * normal(rng)) * np.hstack([np.cos(angle), np.sin(angle)])


def funnel(rng):
    log_scale = 1.5 * normal(rng)
    return np.hstack([log_scale, np.exp(log_scale) * normal(rng, 3)])


def ridges(rng, dim):
    """Two thin sheets, at an angle to every axis."""
    upright = np.hstack([which(rng, 0.7, 0.3) + 0.1 * normal(rng), 5 * normal(rng, dim - 1)])
    mirror = np.eye(dim)[0] - dim**-0.5
    return upright - 2 * np.outer(upright @ mirror, mirror) / (mirror @ mirror)


def free_in_one_mode(rng):
    """The second parameter is well known in the first mode only."""
    second = which(rng, 0.6, 0.4)
    return np.where(second, [7, 0] + [0.3, 100] * normal(rng, 2), normal(rng, 2))


ONE_MODE = {
    "normal": lambda rng: normal(rng, 6),
    "flat": lambda rng: rng.random((N, 3)),
    "skewed": lambda rng: np.exp(2 * normal(rng, 2)),
    "at a bound": lambda rng: rng.exponential(size=(N, 2)),
    "heavy tails": lambda rng: rng.standard_cauchy((N, 3)),
    "banana": curve(np.square),
    "wave": curve(lambda x: np.sin(3 * x)),
    "step": curve(lambda x: np.tanh(3 * x)),
    "ring": ring,
    "funnel": funnel,
    "spike and arm": lambda rng: 6 * rng.random((N, 1)) * which(rng, 0.8, 0.2) + normal(rng) / 20,
    "sticky chains": lambda rng: np.repeat(normal(rng, 3)[: N // 8], 8, 0) + normal(rng, 3) / 50,
    "constant": lambda rng: np.hstack([normal(rng), np.ones((N, 1))]),
}


@pytest.mark.parametrize("shape", ONE_MODE)
def test_one_mode_is_not_split_whatever_its_shape(shape):
    rng = np.random.default_rng(0)
    assert [len(find_modes(ONE_MODE[shape](rng))) for _ in range(3)] == [1, 1, 1]


@pytest.mark.parametrize(
    ("draw", "weights"),
    [
        (lambda rng: normal(rng) + 4.5 * which(rng, 0.5, 0.5), [0.5, 0.5]),
        (lambda rng: normal(rng, 2) + [9, 0] * which(rng, 0.95, 0.05), [0.95, 0.05]),
        (lambda rng: normal(rng, 2) + [0, 6] * which(rng, 0.2, 0.5, 0.3), [0.5, 0.3, 0.2]),
        (
            lambda rng: np.where(which(rng, 0.8, 0.2), 3.5 + normal(rng) / 50, normal(rng)),
            [0.8, 0.2],
        ),
        (free_in_one_mode, [0.6, 0.4]),
        (lambda rng: rng.standard_t(2, (N, 2)) + 15 * which(rng, 0.6, 0.4), [0.6, 0.4]),
    ],
)
def test_modes_get_their_weights(draw, weights):
    modes = find_modes(draw(np.random.default_rng(0)))
    np.testing.assert_allclose([len(rows) / N for rows in modes], weights, atol=0.03)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: ridges(rng, 2),
        lambda rng: ridges(rng, 8),
        lambda rng: ring(rng) * (1 + which(rng, 0.7, 0.3)),
    ],
)
def test_modes_that_no_marginal_shows(draw):
    theta = draw(np.random.default_rng(0))
    prior = po.Prior({f"p{i}": po.priors.Normal(0, 9) for i in range(theta.shape[1])})
    assert not mode_notes(theta, prior, jointly=False)
    (note,) = mode_notes(theta, prior)
    np.testing.assert_allclose(note.values["weights"], [0.7, 0.3], atol=0.03)
    assert "several parameters together" in note.message


def test_modes_are_sought_on_each_parameters_own_scale():
    """On the linear scale the lower two of these modes would be one spike at zero."""
    rng = np.random.default_rng(0)
    logs = np.hstack([3 * which(rng, 0.2, 0.3, 0.5) - 6, np.zeros((N, 1))]) + 0.3 * normal(rng, 2)
    prior = po.Prior({name: po.priors.LogUniform(1e-9, 1e3) for name in ("rate", "other")})
    (note,) = mode_notes(10**logs, prior)
    np.testing.assert_allclose(note.values["places"][:, 0], [1, 1e-3, 1e-6], rtol=0.1)
    assert note.values["names"] == ("rate",)
    assert "other" not in note.message


@pytest.mark.parametrize(("method", "simulations"), [("exact", None), ("abc-rejection", 100_000)])
def test_a_run_names_its_modes(method, simulations):
    """The data show a², so the prior alone weighs a = 2 against a = −2: by e to 1."""
    problem = po.Problem(
        po.Prior({"a": po.priors.Normal(1, 2)}),
        lambda theta, rng: rng.normal(theta**2, 0.2),
        [4.0],
        batched=True,
        log_likelihood=lambda theta: -0.5 * ((theta[:, 0] ** 2 - 4) / 0.2) ** 2,
    )
    verdict = po.infer(problem, method, simulations=simulations, workers=1).verdict
    note = finding(verdict, "multimodality")
    assert str(note) in verdict.notes
    assert note.values["weights"][0] == pytest.approx(np.e / (1 + np.e), abs=0.05)
    np.testing.assert_allclose(note.values["places"][:, 0], [2, -2], atol=0.03)
