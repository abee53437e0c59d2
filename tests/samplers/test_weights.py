import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from posterity.samplers.agreement import Run, agreement, marginal_distances
from posterity.samplers.weights import (
    bridged_evidence,
    effective_size,
    normalised,
    pareto_k,
    resample,
)


@given(st.lists(st.floats(-50, 50) | st.just(-np.inf), max_size=30), st.integers(1, 200))
def test_resampling_gives_each_draw_its_share(log_weights, n):
    log_weights = np.array([*log_weights, 0.0])
    counts = np.bincount(
        resample(log_weights, n, np.random.default_rng(n)), minlength=len(log_weights)
    )
    assert np.all(np.abs(counts - n * normalised(log_weights)) < 1 + 1e-9)
    assert not counts[log_weights == -np.inf].any()


def test_effective_size():
    assert effective_size(np.log([1.0, 1.0, 2.0]) - 5000) == pytest.approx(16 / 6)
    assert effective_size(np.full(3, -np.inf)) == 0


@pytest.mark.parametrize("shape", [0.2, 0.6, 1.1])
def test_pareto_k_recovers_the_tail(shape):
    weights = stats.genpareto(shape).rvs(400_000, random_state=0)
    standard_error = (1 + shape) / np.sqrt(3 * np.sqrt(len(weights)))
    assert pareto_k(np.log(weights)) == pytest.approx(shape, abs=3 * standard_error)


def normal_run(seed, n=4000, shift=0.0, **more):
    return Run(np.random.default_rng(seed).normal([0, shift], size=(n, 2)), **more)


def test_the_distance_is_kolmogorov_and_smirnovs():
    a, b = normal_run(0), normal_run(1, 300, 0.5)
    expected = stats.ks_2samp(a.theta, b.theta).statistic
    np.testing.assert_allclose(marginal_distances(a, b), expected)


@pytest.mark.parametrize(
    ("second", "status", "words"),
    [
        (normal_run(1, log_evidence=0.05), "passed", "agree"),
        (normal_run(1, shift=0.3), "doubtful", "of b differ"),
        (normal_run(1, shift=1.0), "failed", "of b differ"),
        (normal_run(1, log_evidence=3.0), "failed", "log evidences differ by 3.00"),
        (normal_run(1, effective=20), "doubtful", "too short"),
    ],
)
def test_agreement(second, status, words):
    finding = agreement([normal_run(0, log_evidence=0.0), second], ["a", "b"])
    assert finding.status == status
    assert words in finding.message


@pytest.mark.parametrize("shift", [0.0, 2.0, 4.0])
def test_bridging_gets_the_evidence_with_little_overlap(shift):
    """The target is 7 times a normal, and zero below its centre; the proposal lies to one side."""
    rng = np.random.default_rng(0)

    def log_weights(x):
        return np.where(x > 0, np.log(14) - x**2 / 2 + (x + shift) ** 2 / 2, -np.inf)

    own, jumps = np.abs(rng.normal(size=50_000)), rng.normal(-shift, size=4_000_000)
    estimate = bridged_evidence(log_weights(own), log_weights(jumps))
    assert estimate == pytest.approx(np.log(7), abs=0.02 * np.exp(shift**2 / 6))
