"""Censored measurements, against SciPy's distributions and against quadrature."""

import numpy as np
import pytest
from petab_files import sbml, tsv, write_problem
from scipy import stats

import posterity as po
from posterity.inference.simulate import prior_predictive, simulate_at
from posterity.petab import load, unbundle
from posterity.petab.noise import Noise, NoiseModel
from posterity.simulation.data_files import read_simulations

HEADER = "observableId|simulationConditionId|time|measurement|measurementType|censoringBounds"
ROWS = ["y|c|1|0.5||", "y|c|3||left-censored|0.2", "y|c|0.2|0|right-censored|0.9"]
TABLE = "\n".join([HEADER, *ROWS, "y|c|2|7|Interval censored|0.1;0.4"])
OBSERVABLES = "observableId|observableFormula|noiseFormula|observableTransformation"
KINDS = [(name, scale) for name in ("normal", "laplace") for scale in ("lin", "log", "log10")]
RANGES = [(-np.inf, 1.5), (2.5, np.inf), (1.0, 2.2)]


def reference(distribution, transformation, y, sigma):
    if transformation == "lin":
        return (stats.norm if distribution == "normal" else stats.laplace)(y, sigma)
    sigma = sigma * (np.log(10) if transformation == "log10" else 1)
    if distribution == "normal":
        return stats.lognorm(sigma, scale=y)
    return stats.loglaplace(1 / sigma, scale=y)


def columns(*values):
    return [np.array(each, float).reshape(-1, 1) for each in np.broadcast_arrays(*values)]


def log_likelihood_of_decay(k):
    def at(time):
        return stats.norm(np.exp(-k * time), 0.1)

    ranges = at(3).cdf(0.2) * at(0.2).sf(0.9) * (at(2).cdf(0.4) - at(2).cdf(0.1))
    return at(1).logpdf(0.5) + np.log(ranges)


@pytest.fixture(scope="module")
def problem(tmp_path_factory):
    return load(write_problem(tmp_path_factory.mktemp("censored"), measurements=TABLE))


@pytest.mark.parametrize("kind", KINDS)
def test_a_range_has_its_probability_and_is_drawn_that_often(kind):
    noise, law = Noise([NoiseModel(*kind, each) for each in RANGES]), reference(*kind, 2, 0.3)
    chances = np.diff(law.cdf(RANGES)).ravel()
    y, sigma = np.full((2, 4_000, 3), [[[2]], [[0.3]]])
    stand_ins = np.array([1.5, 2.5, 1.6])
    assert noise.log_density(stand_ins, y, sigma)[0] == pytest.approx(np.log(chances).sum())
    levels = np.tile((np.arange(4_000)[:, None] + 0.5) / 4_000, 3)
    drawn = noise.draw(y, sigma, stats.norm.ppf(levels))
    assert np.mean(drawn == stand_ins, axis=0) == pytest.approx(chances, abs=1 / 4_000)
    assert drawn[drawn != stand_ins] == pytest.approx(law.ppf(levels[drawn != stand_ins]))

    mixed = np.array([1.7, 9, np.nan])
    found = noise.restricted([0, 1]).log_density(mixed, y, sigma)[0]
    assert found == pytest.approx(law.logpdf(1.7) + np.log(chances[1]))


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("width", [2, np.inf])
def test_far_tails_keep_their_digits(sign, width):
    far, ends = np.array([40, 1e3, 1e6]), tuple(sorted([0, sign * width]))
    y, sigma = columns(-sign * far, 1)
    mills = -(far**2) / 2 - np.log(far * np.sqrt(2 * np.pi)) + np.log1p(3 / far**4 - 1 / far**2)
    expected = {"normal": mills, "laplace": np.log(-np.expm1(-width) / 2) - far}
    for name, values in expected.items():
        noise = Noise([NoiseModel(name, "lin", ends)])
        assert noise.log_density(np.zeros(1), y, sigma) == pytest.approx(values, rel=1e-10)
        assert (sign * noise.residuals(np.zeros(1), y, sigma) > 39).all()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("ends", RANGES)
def test_least_squares_terms_follow_the_probability(kind, ends):
    noise = Noise([NoiseModel(*kind, ends)])
    measured = np.clip([2.0], *ends)
    y, sigma = columns(np.geomspace(0.05, 80, 40), np.tile([0.02, 0.3, 1, 5], 10))
    residuals, log_scales = noise.least_squares(measured, y, sigma).T
    rest = noise.log_density(measured, y, sigma) + residuals**2 / 2 + log_scales
    assert np.abs(rest).max() < (1e-8 if kind[0] == "normal" else 0.61)


@pytest.mark.parametrize("kind", KINDS)
def test_a_narrow_range_has_the_residual_of_an_exact_value(kind):
    narrow = Noise([NoiseModel(*kind, (2 - 1e-6, 2 + 1e-6))])
    arguments = np.array([2.0]), *columns([0.5, 1.9, 2.3, 6], 0.3)
    exact = Noise([NoiseModel(*kind)]).residuals(*arguments)
    assert narrow.residuals(*arguments) == pytest.approx(exact, abs=1e-4)


def test_a_failed_simulation_is_not_censored():
    noise = Noise([NoiseModel("normal", "lin", (1, np.inf))])
    y, sigma = columns([np.inf, np.nan, 5, 5], [1, 1, -1, np.inf])
    assert not np.isfinite(noise.draw(y, sigma, np.ones_like(y))).any()
    assert not np.isfinite(noise.log_density(np.ones(1), y, sigma)).any()


def test_a_table_gives_the_censored_likelihood(problem):
    k = np.array([0.1, 0.7, 2])
    assert problem.log_likelihood(k[:, None]) == pytest.approx(log_likelihood_of_decay(k), abs=1e-3)
    assert problem.observed.tolist() == [0.5, 0.2, 0.9, 0.25]
    ranges = [[np.nan, np.nan], [-np.inf, 0.2], [0.9, np.inf], [0.1, 0.4]]
    np.testing.assert_array_equal(problem.censoring, ranges)
    assert problem.observing([0.5, -3, 4, 0.11]).observed.tolist() == [0.5, 0.2, 0.9, 0.25]
    assert unbundle(problem.bundle()).log_likelihood([1]) == problem.log_likelihood([1])


def test_the_bands_of_a_preview_run_through_a_censored_range(problem):
    trial = simulate_at(problem, np.array([0.7]), 0, 0, 1)
    law = stats.norm(np.exp(-0.7 * np.array([1, 3, 0.2, 2])), 0.1)
    assert trial.bands[[0, -1]] == pytest.approx(law.ppf([[0.025], [0.975]]), abs=1e-4)
    assert prior_predictive(problem, 200, 0, 1).bands[0, 1] < 0


def test_fit_and_infer_agree_with_quadrature(problem):
    k = np.geomspace(0.01, 100, 40_001)
    with np.errstate(divide="ignore"):
        weights = np.exp(log_likelihood_of_decay(k))
    assert po.fit(problem, starts=4).best["k"] == pytest.approx(k[weights.argmax()], rel=1e-3)
    posterior = po.infer(problem, workers=1)
    draws, mean = posterior.sample(20_000, seed=0), np.average(k, weights=weights)
    sd = np.sqrt(np.average((k - mean) ** 2, weights=weights))
    assert (draws.mean(), draws.std()) == pytest.approx((mean, sd), abs=0.1 * sd)
    assert posterior.verdict.status == "passed"


def test_nothing_yet_absorbed_is_below_the_limit_of_detection(tmp_path):
    path = write_problem(
        tmp_path,
        model=sbml({"x": 0}, {"k": 1}, [(None, "x", "k")]),
        observables=f"{OBSERVABLES}\ny|x|0.2|log10",
        measurements=f"{HEADER}\ny|c|0|BLQ|left-censored|0.01\ny|c|1|0|interval-censored|0;2",
    )
    problem = load(path)
    expected = stats.norm.logcdf(np.log10(2 / 3) / 0.2)
    assert problem.log_likelihood([3]) == pytest.approx(expected, abs=1e-4)
    assert problem.simulate([3])[0] == 0.01
    assert not problem.failures([3])


def test_a_synthetic_table_means_what_was_simulated(problem, tmp_path):
    x = problem.simulate(np.full((60, 1), 0.6), seed=0, workers=1)
    _, patterns = np.unique(x == problem.observed, axis=0, return_index=True)
    assert len(patterns) > 3
    for each in [*x[patterns], [0.5, np.nan, 0.9, 0.7]]:
        problem.write_measurements(tmp_path / "new.tsv", each)
        np.testing.assert_array_equal(problem.read_observations(tmp_path / "new.tsv")["new"], each)
    path = write_problem(tmp_path)
    problem.write_measurements(tmp_path / "measurements.tsv", [0.4, 0.3, 0.9, 0.25])
    expected = problem.observing([0.4, 0.3, 0.9, 0.25]).log_likelihood([1])
    assert load(path).log_likelihood([1]) == pytest.approx(expected)


def test_replicates_go_to_the_rows_that_censor_alike(tmp_path):
    rows = ["y|c|1|0.5||", "y|c|1||left-censored|0.2"]
    problem = load(write_problem(tmp_path, measurements="\n".join([HEADER, *rows])))
    (tmp_path / "new.tsv").write_text(tsv("\n".join([HEADER, *reversed(rows)])))
    assert problem.read_observations(tmp_path / "new.tsv")["new"].tolist() == [0.5, 0.2]


@pytest.mark.parametrize(
    "row", ["y|c|1||left-censored|0.2", "y|c|3||left-censored|0.3", "y|c|3|0.1||"]
)
def test_a_new_table_must_censor_as_the_design_does(problem, tmp_path, row):
    (tmp_path / "new.tsv").write_text(tsv(f"{HEADER}\n{row}"))
    with pytest.raises(po.InputError, match=r"line 2, column measurementType: the censoring is"):
        problem.read_observations(tmp_path / "new.tsv")


def test_an_estimator_takes_any_value_in_a_range_for_the_whole_range(problem):
    trained = po.train(problem, simulations=200, check_simulations=0, missing=False)
    inside, outside = [0.5, 0.01, 3.0, 0.39], [0.5, 0.3, 0.8, 0.45]
    np.testing.assert_equal(trained.posterior(inside).observed, problem.observed)
    np.testing.assert_equal(trained.sample(inside, 5), trained.sample(problem.observed, 5))
    assert trained.posterior(outside).observed.tolist() == outside


def test_simulations_from_elsewhere_are_censored_too(problem):
    theta = problem.prior.sample(50)
    _, x = read_simulations((theta, np.tile([0.5, 0.01, 0.8, 0.39], (50, 1))), problem)
    assert x[0].tolist() == [0.5, 0.2, 0.8, 0.25]


def test_an_estimator_that_was_trained_without_the_censoring_is_refused(problem):
    with pytest.raises(po.InputError, match="train again"):
        unbundle({key: value for key, value in problem.bundle().items() if key != "censoring"})


@pytest.mark.parametrize(
    ("header", "cells", "message"),
    [
        ("measurementType", "ordinal", "'ordinal' measurements are not supported"),
        ("Measurement type", "semiquantitative", "'semiquantitative' measurements are not"),
        ("measurementType", "censored", "not one of left-censored"),
        ("measurementType", "left-censored", "takes one bound"),
        ("measurementType|censoringBounds", "interval-censored|2;1", "no value lies above 2"),
        ("measurementType|censoringBounds", "right-censored|-inf", "every value lies"),
        ("measurementType|censoringBound", "left-censored|1", "did you mean 'censoringBounds'"),
        ("censoringBounds", "1", "must be one of left-censored"),
        ("measurementCategory", "2", "column measurementCategory: .*ordinal"),
        ("CENS", "-1", "column CENS: .*censored value"),
        ("mdv", "1", "column MDV: .*no measurement"),
        ("observableTransformation", "log10", "the observable table has 'lin'"),
    ],
)
def test_a_row_of_another_meaning_is_refused(tmp_path, header, cells, message):
    table = f"observableId|time|measurement|{header}\ny|1|0.5|{cells}"
    with pytest.raises(po.InputError, match=message):
        load(write_problem(tmp_path, 2, measurements=table))


def test_columns_that_mark_nothing_change_nothing(tmp_path):
    header = "observableId|time|measurement|measurementType|CENS|MDV|noiseDistribution"
    problem = load(write_problem(tmp_path, 2, measurements=f"{header}\ny|1|0.5|NA|0|.|normal"))
    assert (problem.censoring, problem.observed.tolist()) == (None, [0.5])
