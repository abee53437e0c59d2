import numpy as np
import pytest

import posterity as po
from posterity.results import Pool

PRIOR = po.Prior(
    {
        "k": po.priors.LogUniform(0.01, 100, parameter_scale="log10"),
        "w": po.priors.Normal(0, 1, shape=2),
    }
)
POSTERIOR = po.Posterior(Pool(PRIOR.sample(4000)), PRIOR.names, PRIOR)


def test_a_parameter_is_summarised_on_its_own_scale():
    table = POSTERIOR.summary(scale="parameter")
    assert table["scale"].tolist() == ["log10", "lin", "lin"]
    np.testing.assert_allclose(table.loc["k", ["mean", "sd"]].tolist(), [0, 4 / 12**0.5], atol=0.05)


def test_derived_quantities_are_taken_draw_by_draw():
    derived = {"half": "log(2) / k", "gap": "w[1] - w[0]", "slow": "half > 1 && gap > 0", "c": "2"}
    table, (k, first, second) = POSTERIOR.summary(derived=derived), POSTERIOR.sample(4000).T
    half, gap = np.log(2) / k, second - first
    expected = [half.mean(), gap.mean(), np.mean((half > 1) & (gap > 0)), 2]
    np.testing.assert_allclose(table["mean"][list(derived)], expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scale": "log"}, "scale must be 'linear' or 'parameter'"),
        ({"derived": {"h": "1 / kk"}}, "formula of 'h', nothing is named 'kk'"),
        ({"derived": {"h": "w[2]"}}, r"nothing is named 'w\[2\]'"),
        ({"derived": {"h": "k * time"}}, "nothing is named 'time'"),
        ({"derived": {"h": "__import__('os')"}}, "no function '__import__'"),
        ({"derived": {"k": "1"}}, "'k' is the name of a parameter"),
        ({"derived": {"h": "log(w[0])"}}, "infinite or undefined at"),
        ({"derived": ["1 / k"]}, "must be a dict"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(po.InputError, match=message):
        POSTERIOR.summary(**options)
