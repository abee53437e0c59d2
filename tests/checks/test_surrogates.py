import numpy as np
import pytest
from closed_forms import GaussianPosterior, gaussian_pairs

import posterity as po
from posterity.checks.arguments import FromFunction


def emulator(noise=1.0, slope=1.0):
    return FromFunction(lambda theta, n, rng: rng.normal(slope * theta, noise, (n, 2)))


def log_ratio(noise=1.0, bias=0.0):
    return lambda theta, x: -0.5 * np.square((x - theta - bias) / noise).sum(axis=1) + x[:, 0]


@pytest.mark.parametrize(
    "options, passes", [({}, True), ({"noise": 0.7}, False), ({"slope": 0, "noise": 2**0.5}, False)]
)
def test_an_emulator_is_ranked_on_held_out_data(options, passes):
    found = po.checks.emulator_calibration(emulator(**options), *gaussian_pairs(600))
    assert (found.check, found.status == "passed") == ("emulator", passes)


@pytest.mark.parametrize(
    "options, passes",
    [({}, True), ({"noise": 0.5}, False), ({"bias": 0.8}, False), ({"noise": 1e6}, False)],
)
def test_a_ratio_is_ranked_among_other_pairs(options, passes):
    found = po.checks.ratio_calibration(log_ratio(**options), *gaussian_pairs(600))
    assert (found.check, found.status == "passed") == ("ratio", passes)


def test_a_ratio_too_sharp_to_be_compared_is_not_passed():
    theta, x = gaussian_pairs(400, dim=6)
    found = po.checks.ratio_calibration(log_ratio(0.01), theta, theta + 0.01 * (x - theta))
    assert found.status == "doubtful"
    assert "too few" in found.message


def test_joint_calibration_fails_if_either_network_is_wrong():
    def status(posterior, likelihood):
        return po.checks.joint_calibration(posterior, likelihood, gaussian_pairs(500)[0]).status

    assert status(GaussianPosterior(), emulator()) == "passed"
    assert status(GaussianPosterior(shift=0.6), emulator()) != "passed"
    assert status(GaussianPosterior(), emulator(noise=2)) != "passed"
