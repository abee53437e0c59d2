"""Ridge regression."""

import numpy as np
import pytest

from posterity.regression import fit_own_features, fit_ridge


@pytest.mark.parametrize(
    ("rows", "shared", "own"), [(200, 5, 3), (60, 80, 2), (50, 0, 1), (50, 3, 0)]
)
def test_own_features_give_what_a_fit_for_each_target_does(rows, shared, own):
    rng = np.random.default_rng(0)
    known, more = rng.normal(3, 1, (rows, shared)), rng.normal(-2, 5, (rows, own, 4))
    more[..., 1] = 0
    more[..., 2] = more[:, :1, 2] + known.sum(axis=1, keepdims=True)
    targets = 0.1 * more.sum(axis=1) + known[:, :1].sum(axis=1, keepdims=True)
    targets, weights = targets + rng.normal(size=targets.shape), rng.uniform(0.2, 1, rows)
    slopes, errors = fit_own_features(more, known, targets, weights)
    for k in range(4):
        whole = fit_ridge(np.hstack([more[..., k], known]), targets[:, [k]], weights)
        assert slopes[:, k] == pytest.approx(whole.slopes[:own, 0], rel=1e-6, abs=1e-9)
        assert errors[k] == pytest.approx(whole.errors[0], rel=1e-6)
