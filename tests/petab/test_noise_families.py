"""Every noise model against SciPy, its own draws and finite differences, censored or not."""

import numpy as np
import pytest
from petab_files import write_problem
from scipy import special, stats

import posterity as po
from posterity.petab.noise import Noise, NoiseModel


def negative_binomial(y, alpha, _):
    return stats.nbinom(1 / alpha, 1 / (1 + alpha * y))


FAMILIES = {
    "normal": (("normal", "lin"), 3.0, lambda y, s, _: stats.norm(y, s)),
    "log-normal": (("normal", "log"), 0.4, lambda y, s, _: stats.lognorm(s, scale=y)),
    "laplace": (("laplace", "lin"), 2.0, lambda y, s, _: stats.laplace(y, s)),
    "student-t": (("student-t", "lin"), 2.0, lambda y, s, df: stats.t(df, y, s)),
    "poisson": (("poisson", "lin"), 0.0, lambda y, *_: stats.poisson(y)),
    "negative-binomial": (("negative-binomial", "lin"), 0.7, negative_binomial),
    "nearly poisson": (("negative-binomial", "lin"), 2e-3, negative_binomial),
}
RANGES = [None, None, None, (-np.inf, 4), (11, np.inf), (5, 9)]
MEASURED = np.array([1.0, 7, 30, 4, 11, 7])
every_family = pytest.mark.parametrize("name", FAMILIES)


def case(name, y):
    kind, scale, reference = FAMILIES[name]
    noise = Noise([NoiseModel(*kind, each) for each in RANGES])
    y = np.reshape(y, (-1, 1))
    arguments = [np.broadcast_to(each, (len(y), len(RANGES))) for each in (y, scale, 3.5)]
    return noise, np.array(arguments), reference(y, scale, 3.5)


@every_family
def test_the_likelihood_is_scipys(name):
    noise, arguments, law = case(name, [0.3, 2, 7.5, 25])
    gap = int(noise.is_count[0])
    expected = np.hstack(
        [
            (law.logpmf if gap else law.logpdf)(MEASURED[:3]),
            law.logcdf(4),
            law.logsf(11 - gap),
            np.log(np.maximum(law.cdf(9) - law.cdf(5 - gap), law.sf(5 - gap) - law.sf(9))),
        ]
    )
    assert noise.pointwise(MEASURED, *arguments) == pytest.approx(expected, rel=1e-9, abs=1e-11)
    assert noise.log_density(MEASURED, *arguments) == pytest.approx(expected.sum(axis=1), rel=1e-9)


@every_family
def test_draws_are_scipys_quantiles(name):
    noise, (y, sigma, df), law = case(name, np.repeat([1e-3, 0.8, 7.5, 400, 3e6], 40))
    normal = np.random.default_rng(0).normal(0, 1.5, y.shape)
    drawn = noise.uncensored().draw(y, sigma, normal, df)
    assert drawn == pytest.approx(law.ppf(special.ndtr(normal)), rel=1e-8, abs=1e-8)


@every_family
def test_the_likelihood_is_that_of_its_own_simulations(name):
    """Shares of censored draws, and of draws near a value, are the likelihood's probabilities."""
    n = 20_000
    noise, (y, sigma, df), _ = case(name, np.full(n, 7.5))
    drawn = noise.draw(y, sigma, np.random.default_rng(1).standard_normal(y.shape), df)
    measured = np.array([4.0, 7, 11, 4, 11, 7])
    widths = np.where(noise.is_count, 1, [0.25] * 3 + [0] * 3)
    shares = (np.abs(drawn - measured) <= widths / 2).mean(axis=0)
    expected = np.exp(noise.pointwise(measured, y[:1], sigma[:1], df[:1])[0])
    expected[:3] *= widths[:3]
    assert np.abs((shares - expected) / np.sqrt(expected * (1 - expected) / n)).max() < 4


@every_family
def test_slopes_are_those_of_the_likelihood(name):
    noise, arguments, _ = case(name, [0.3, 2, 7.5, 25])
    slopes = noise.slopes(MEASURED, *arguments)
    for k in range(1 if name == "poisson" else 3):
        step = 1e-5 * arguments * (np.arange(3) == k)[:, None, None]
        up, down = (noise.pointwise(MEASURED, *(arguments + each)) for each in (step, -step))
        assert slopes[..., k] == pytest.approx((up - down) / (2 * step[k]), rel=1e-5, abs=1e-5)


@pytest.mark.parametrize("name", ["student-t", "poisson", "negative-binomial"])
def test_least_squares_terms_add_up_to_the_likelihood(name):
    noise, arguments, _ = case(name, [0.3, 2, 12, 25])
    residuals, log_scales = np.split(noise.least_squares(MEASURED, *arguments), 2, axis=1)
    expected = noise.pointwise(MEASURED, *arguments)
    assert -(residuals**2) / 2 - log_scales == pytest.approx(expected)


def test_far_tails_do_not_underflow():
    counts, ranges = np.arange(20_000), [(-np.inf, 900), (9_000, np.inf)]
    y, measured = np.full((1, 2), 4000.0), np.array([900.0, 9000])
    for alpha, law in ((0, stats.poisson(4000)), (1e-4, negative_binomial(4000, 1e-4, None))):
        noise = Noise([NoiseModel("negative-binomial", "lin", each) for each in ranges])
        terms = law.logpmf(counts)
        expected = [special.logsumexp(terms[:901]), special.logsumexp(terms[9000:])]
        assert max(expected) < -750
        assert noise.pointwise(measured, y, 0 * y + alpha)[0] == pytest.approx(expected, rel=1e-9)
    noise, one = Noise([NoiseModel("student-t", "lin", (-np.inf, -60))]), np.ones((1, 1))
    found = noise.pointwise(np.array([-60.0]), 0 * one, one, 1e12 * one)
    assert found[0, 0] == pytest.approx(stats.norm.logcdf(-60), rel=1e-6)


def test_a_vanishing_dispersion_or_mean_is_no_failure():
    noise, measured = Noise([NoiseModel("negative-binomial", "lin")] * 2), np.array([3.0, 0])
    y, alpha = np.tile([5.0, -1e-12], (3, 1)), np.array([[0.0], [1e-13], [1e-40]]) * np.ones(2)
    expected = np.tile([stats.poisson(5).logpmf(3), 0], (3, 1))
    assert noise.pointwise(measured, y, alpha) == pytest.approx(expected, abs=1e-11)
    assert noise.slopes(measured, y, alpha)[:, 0, 1] == pytest.approx([((3 - 5) ** 2 - 3) / 2] * 3)
    assert np.isnan(noise.log_density(measured, -y, alpha)).all()


COLUMNS = "observableId|observableFormula|noiseFormula|noiseDistribution|degreesOfFreedom"
PARAMETERS = """parameterId|lowerBound|upperBound|nominalValue|estimate
                k|0|10|0.5|true
                s|0|2|0.3|true
                nu|1|30|4|true"""


def test_tables_name_them(tmp_path):
    observables = f"{COLUMNS}\na|20*x||poisson\nb|20*x|s|NegativeBinomial\nc|x|s*c|student-t|nu"
    measurements = """observableId|time|measurement|measurementType|censoringBounds
                      a|1|14\nb|1|9\nc|1|0.4\nb|4||left-censored|2\nc|3||right-censored|0.3"""
    tables = {"observables": observables, "measurements": measurements, "parameters": PARAMETERS}
    problem = po.load(write_problem(tmp_path, 2, **tables), rtol=1e-10, atol=1e-13)

    def expected(k, s, nu):
        x = np.exp(-k * np.arange(5))
        return [
            stats.poisson(20 * x[1]).logpmf(14),
            negative_binomial(20 * x[1], s, None).logpmf(9),
            stats.t(nu, x[1], s * x[1]).logpdf(0.4),
            negative_binomial(20 * x[4], s, None).logcdf(2),
            stats.t(nu, x[3], s * x[3]).logsf(0.3),
        ]

    theta = problem.nominal
    assert problem.pointwise_log_likelihood(theta) == pytest.approx(expected(*theta))
    assert problem.log_likelihood(theta) == pytest.approx(sum(expected(*theta)))
    steps = 1e-6 * np.eye(3)
    slopes = [(sum(expected(*theta + h)) - sum(expected(*theta - h))) / 2e-6 for h in steps]
    assert problem.gradient(theta) == pytest.approx(slopes, rel=1e-5)
    rows = problem.derivatives_job(information=True).function(theta[None])[0]
    assert rows[1:4] == pytest.approx(slopes, rel=1e-4)
    assert np.linalg.eigvalsh(rows[4:].reshape(3, 3)).min() > 0
    other = problem.observing([np.nan, 9, 0.4, 2, 0.3]).pointwise_log_likelihood([theta, -theta])
    assert other[0] == pytest.approx([0, *expected(*theta)[1:]])
    assert other[1].tolist() == [0] + [-np.inf] * 4
    with pytest.raises(po.InputError, match=r"cannot give 2\.5"):
        problem.observing([2.5, 9, 0.4, 2, 0.3])


@pytest.mark.parametrize(
    ("observable", "value", "message"),
    [
        ("x||poisson", -1, "line 2, column measurement: -1 is not a count: it is negative"),
        ("x|1|negative-binomial", 0.5, "0.5 is not a count: it is not whole"),
        ("x|k|poisson", 1, "Poisson noise has no scale"),
        ("x|1|log-poisson", 1, "'log-poisson' is not one of"),
        ("x|1|student-t", 1, "column degreesOfFreedom: the cell is empty"),
        ("x|1|student-t|0", 1, "must be positive"),
        ("x|1|student-t|nu", 1, "the symbol 'nu'"),
        ("x|1|normal|4", 1, "normal noise has none"),
    ],
)
def test_bad_tables(tmp_path, observable, value, message):
    measurements = f"observableId|time|measurement\ny|1|{value}"
    path = write_problem(
        tmp_path, 2, observables=f"{COLUMNS}\ny|{observable}", measurements=measurements
    )
    with pytest.raises(po.InputError, match=message):
        po.load(path)
