"""The training loop and what methods ask of it."""

import dataclasses
import itertools
import time

import jax.numpy as jnp
import numpy as np
import pytest
from estimator_cases import SMALL, model_g, normal_prior, quick

import posterity as po
from posterity.estimators import Fixed, Scored, Training, scores, train

PRIOR = normal_prior(1)


def moments(fitted, x=1.0):
    low, high = fitted.from_normal([[-1], [1]], [x])[:, 0]
    return (low + high) / 2, ((high - low) / 2) ** 2


def slow_start(**options):
    return po.Estimator("gaussian", SMALL, training=Training(**options), linear_start=False)


def test_it_stops_by_itself_at_the_posterior():
    fitted = slow_start().fit(*model_g(8000), PRIOR)
    assert fitted.history.stopped == "converged"
    assert moments(fitted) == pytest.approx((0.5, 0.5), abs=0.04)


def test_a_seed_repeats():
    first, again, other = (
        slow_start(max_steps=60).fit(*model_g(500), PRIOR, seed) for seed in (1, 1, 2)
    )
    assert moments(first) == moments(again) != moments(other)


def test_weights_undo_a_proposal():
    rng = np.random.default_rng(0)
    theta = np.sqrt(2) * rng.standard_normal(20_000)
    x = theta + rng.standard_normal(20_000)
    assert moments(quick().fit(theta, x, PRIOR)) == pytest.approx((2 / 3, 2 / 3), abs=0.04)
    weighted = quick().fit(theta, x, PRIOR, weights=1e-200 * np.exp(-(theta**2) / 4))
    assert moments(weighted) == pytest.approx((0.5, 0.5), abs=0.04)


def test_a_warm_start_carries_on_and_keeps_pairs_held_out():
    theta, x = model_g(4000)
    first = slow_start().fit(theta[:2000], x[:2000], PRIOR)
    before = quick().prepare(theta[:2000], x[:2000], start=first)
    after = quick().prepare(theta[::-1], x[::-1], start=first)
    assert moments(after.fitted) == moments(first)
    assert np.isin(before.held_out["theta"], after.held_out["theta"]).all()


def test_a_warm_start_can_rescale():
    theta, x = model_g(6000)
    first = slow_start(max_steps=100).fit(theta, x, PRIOR)
    second = quick().fit(1e-4 * theta + 1, 1e-4 * x, start=first, rescale=True)
    mean, variance = moments(second, 1e-4)
    assert (1e4 * (mean - 1), 1e8 * variance) == pytest.approx((0.5, 0.5), abs=0.05)
    with pytest.raises(po.InputError, match="another density"):
        quick("mixture").fit(theta, x, start=first)


@dataclasses.dataclass(frozen=True)
class Counted:
    """A loss that notes each time it is compiled."""

    traces: list = dataclasses.field(compare=False)

    def __call__(self, network, batch, key):
        self.traces.append(1)
        return batch["keep"] * Scored(scores.Log())(network, batch, key)


def test_a_loss_gets_its_extras_and_is_compiled_once():
    traces = []
    for count in (4000, 7000):
        theta, x = model_g(count)
        keep = np.arange(count) % 2.0
        theta[keep == 0] += 1
        start, *rows = quick().prepare(theta, x, PRIOR, extra={"keep": keep})
        fitted = start.trained(*train(start.network, Counted(traces), *rows, quick().training))
        assert moments(fitted) == pytest.approx((0.5, 0.5), abs=0.07)
    assert len(traces) == 2  # one for the steps, and one for the held-out pairs


def squared_error(model, batch, key):
    return (batch["y"] - model["slope"] * batch["x"] - model["offset"].value) ** 2


def ridge(model):
    return model["slope"] ** 2


def test_any_model_with_a_penalty_and_fixed_parts():
    x = np.tile([-1.0, 1.0], 500)
    rows, model = {"x": x, "y": x + 3}, {"slope": jnp.zeros(()), "offset": Fixed(jnp.ones(()))}
    model, _ = train(model, squared_error, rows, rows, Training(weight_decay=0), penalty=ridge)
    assert model["slope"] == pytest.approx(0.5, abs=0.02)
    assert model["offset"].value == 1


def test_a_loss_that_is_never_finite_is_reported():
    rows = {"x": np.ones(50), "y": np.full(50, np.nan)}
    with pytest.raises(po.InputError, match="not finite"):
        train({"slope": jnp.zeros(()), "offset": Fixed(1.0)}, squared_error, rows, rows)


def test_a_stream_is_used_as_it_comes():
    fitted = slow_start().fit_stream((model_g(3000, seed) for seed in itertools.count()), PRIOR)
    assert fitted.history.stopped == "converged"
    assert moments(fitted) == pytest.approx((0.5, 0.5), abs=0.06)


@pytest.mark.parametrize("count", [1000, 12_000])
def test_a_short_stream_is_used_to_its_end(count):
    fitted = slow_start().fit_stream(iter([model_g(count)]), PRIOR)
    assert fitted.history.stopped == "end of data"
    assert fitted.history.steps[-1] == pytest.approx(0.9 * count / 512, abs=1.5)


def test_a_stream_does_not_take_a_new_gap_for_a_value():
    def block(seed):
        theta, x = model_g(3000, seed)
        x = np.c_[x, np.random.default_rng(seed + 10**6).standard_normal(3000)]
        if seed:
            x[::2, 0] = np.nan
        return theta, x

    fitted = slow_start().fit_stream(map(block, itertools.count()), PRIOR)
    low, high = fitted.from_normal([[-1], [1]], [0.0, 0.0])[:, 0]
    assert ((high - low) / 2) ** 2 == pytest.approx(0.5, abs=0.06)


def test_an_endless_stream_of_unusable_sets_is_refused():
    theta, x = model_g(200)
    blocks = itertools.chain([(theta, x.repeat(2, 1))], itertools.repeat((theta, x.repeat(3, 1))))
    with pytest.raises(po.InputError, match="unlike those of the first block"):
        quick(mapping="set").fit_stream(blocks, PRIOR)


def test_limits_take_effect():
    assert slow_start(max_steps=7).fit(*model_g(500), PRIOR).history.steps == (0, 7)
    late = slow_start().fit(*model_g(500), PRIOR, deadline=time.monotonic())
    assert late.history.stopped == "deadline"


@pytest.mark.parametrize(
    "option",
    [
        {"learning_rate": 1e-3},
        {"weight_decay": 3},
        {"patience": 3},
        {"held_out": 0.3},
        {"batch_size": 32},
    ],
)
def test_options_take_effect_or_raise(option):
    histories = [
        slow_start(**options).fit(*model_g(500), PRIOR).history for options in ({}, option)
    ]
    assert histories[0] != histories[1]
    with pytest.raises(po.InputError):
        Training(**dict.fromkeys(option, -1))
