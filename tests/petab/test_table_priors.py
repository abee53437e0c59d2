import numpy as np
import pytest
from petab_files import write_problem
from scipy import stats

from posterity.petab.manifest import read_manifest
from posterity.petab.parameters import read_parameters

V1 = "parameterId|parameterScale|lowerBound|upperBound|estimate"
OBJECTIVE = "objectivePriorType|objectivePriorParameters"
INITIAL = "initializationPriorType|initializationPriorParameters"
V2 = "parameterId|lowerBound|upperBound|estimate|priorDistribution|priorParameters"


def parameters(folder, table, version=1):
    return read_parameters(read_manifest(write_problem(folder, version, parameters=table)))


def median(prior):
    return prior.marginals["k"].quantile(0.5)


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (f"{V1}\nk|log10|1e-5|1e5|1", 1),
        (f"{V1}|{OBJECTIVE}\nk|log10|1e-5|1e5|1||", 1),
        (f"{V1}|{OBJECTIVE}\nk|log10|1|100|1|uniform|1;100", 50.5),
        (f"{V1}|{OBJECTIVE}\nk|log10|1e-3|10|1|parameterScaleUniform|-3;1", 0.1),
        (f"{V1}|{OBJECTIVE}\nk|log|1e-3|1e3|1|parameterScaleNormal|1; 0.1", np.e),
        (f"{V1}|{OBJECTIVE}\nk|log10|0|inf|1|logNormal|1;2", np.e),
        (f"{V1}|{OBJECTIVE}\nk|lin|0|10|1|normal|0;1", stats.halfnorm.median()),
    ],
)
def test_version_1_medians(tmp_path, table, expected):
    assert median(parameters(tmp_path, table).prior) == pytest.approx(expected)


def test_objective_and_initialization_priors_stay_apart(tmp_path):
    only_start = parameters(tmp_path, f"{V1}|{INITIAL}\nk|log10|1e-5|1e5|1|uniform|6;8")
    assert (median(only_start.prior), median(only_start.initial_prior)) == pytest.approx((1, 7))
    assert only_start.stated == ()
    only_prior = parameters(tmp_path, f"{V1}|{OBJECTIVE}\nk|log10|1e-5|1e5|1|uniform|6;8")
    assert (median(only_prior.prior), median(only_prior.initial_prior)) == pytest.approx((7, 1))
    assert only_prior.stated == ("k",)


def test_a_blank_prior_in_version_2_is_linear_and_warned_of(tmp_path):
    with pytest.warns(UserWarning, match="bounds of k span three decades"):
        blank = parameters(tmp_path, f"{V2}\nk|1e-5|1e5|true||", 2)
    assert median(blank.prior) == pytest.approx(5e4)


@pytest.mark.filterwarnings("error")
def test_a_stated_prior_in_version_2(tmp_path):
    stated = parameters(tmp_path, f"{V2}\nk|1e-5|1e5|true|log-uniform|1e-3;10", 2)
    assert median(stated.prior) == pytest.approx(0.1)


def test_equal_bounds_fix_a_parameter(tmp_path):
    table = parameters(tmp_path, f"{V1}\nk|lin|0|1|1\ns|log10|3|3|1")
    assert (table.prior.names, table.fixed) == (("k",), {"s": 3})
