"""Series and dicts through `infer`, `train` and `Estimator`, against their likelihoods."""

import numpy as np
import pytest
from estimator_cases import quick
from scipy import special

import posterity as po
from posterity.methods import Context, Npe
from posterity.methods.structure import DataReading
from posterity.simulation import Runner

PRIOR = po.Prior({"a": po.priors.Uniform(-0.8, 0.8)})
STEPS = 250


def series(theta, rng):
    x = rng.standard_normal((STEPS, len(theta)))
    for step in range(1, STEPS):
        x[step] += theta[:, 0] * x[step - 1]
    return x.T


def true_moments(x):
    grid = np.linspace(-0.8, 0.8, 801)
    weights = special.softmax(-0.5 * np.square(x[1:] - grid[:, None] * x[:-1]).sum(axis=1))
    return weights @ grid, np.sqrt(weights @ np.square(grid - weights @ grid))


def assert_right(draws, x):
    mean, sd = true_moments(x)
    assert abs(draws.mean() - mean) < 0.5 * sd
    assert 0.85 < draws.std() / sd < 1.35


OBSERVED = series(np.array([[0.5]]), np.random.default_rng(0))[0]


def test_looking_for_a_structure_leaves_flat_data_their_simulations():
    design = np.cos(np.arange(60) ** 2)
    problem = po.Problem(
        PRIOR, lambda t, rng: t * design + rng.normal(size=(len(t), 60)), design, batched=True
    )
    plain, piloted = (Runner(problem, limit=3000, workers=1, isolate=False) for _ in range(2))
    reading = DataReading.of(Context(piloted), None, 3000)
    runner = reading.context.runner
    assert (reading.estimator, reading.choice.structure, runner.remaining) == (None, "flat", 3000)
    for expected, found in zip(plain.from_prior(500), runner.from_prior(500), strict=True):
        np.testing.assert_array_equal(found, expected)
    assert runner.spent == piloted.spent == 500


def test_replicates_cannot_have_a_structure():
    with pytest.raises(po.InputError, match="as the channels of one array"):
        po.Problem(PRIOR, series, np.ones((3, STEPS)), replicates=True, structure="series")


@pytest.mark.slow
def test_the_default_reads_a_series_says_so_and_is_saved(tmp_path):
    problem = po.Problem(PRIOR, series, OBSERVED, batched=True)
    posterior = po.infer(problem, simulations=4000, check_simulations=400, workers=1, out=tmp_path)
    assert posterior.run["details"]["structure"] == "series"
    assert any("read as a series" in note for note in posterior.verdict.notes)
    assert posterior.verdict.status == "passed"
    assert_right(posterior.sample(2000), OBSERVED)
    np.testing.assert_array_equal(po.load_posterior(tmp_path).sample(5), posterior.sample(5))


def trace_and_noise(theta, rng):
    return {"noise": rng.normal(size=(len(theta), 2)), "trace": series(theta, rng)}


@pytest.mark.slow
def test_a_trained_estimator_takes_a_dict_with_a_shorter_series(tmp_path):
    observed = {"trace": OBSERVED, "noise": np.zeros(2)}
    problem = po.Problem(PRIOR, trace_and_noise, observed, batched=True, structure="series")
    method = Npe(quick(steps=300))
    po.train(problem, method, simulations=4000, check_simulations=0, workers=1).save(tmp_path / "f")
    trained = po.load_estimator(tmp_path / "f")
    assert_right(trained.sample(observed, 2000), OBSERVED)
    shorter = observed | {"trace": np.where(np.arange(STEPS) < 100, OBSERVED, np.nan)}
    assert trained.sample(shorter, 2000).std() == pytest.approx(
        true_moments(OBSERVED[:100])[1], rel=0.35
    )


def test_a_stream_is_read_once_and_gaps_that_training_lacked_are_refused():
    rng, read = np.random.default_rng(0), []

    class Files(list):
        def __iter__(self):
            for theta in super().__iter__():
                read.append(len(theta))
                yield theta, series(theta, rng).astype(np.float32)

    blocks = Files(PRIOR.sample(1000, seed) for seed in range(3))
    fitted = quick(mapping=po.estimators.mappings.Series(16, 1), steps=300).fit_stream(
        blocks, PRIOR
    )
    assert read == [1000] * 3
    assert_right(fitted.sample(OBSERVED, 2000), OBSERVED)
    with pytest.raises(po.InputError, match="never missing in training"):
        fitted.sample(OBSERVED[:100], 1)
    with pytest.raises(po.InputError, match=r"shape \(500,\), but one has shape \(250,\)"):
        fitted.sample(np.tile(OBSERVED, 2), 1)


def events(theta, rng):
    return np.sort(rng.random(rng.poisson(50 * np.exp(theta[0]))))


def count(times):
    return np.log1p(len(times))


def test_an_estimator_of_ragged_data_takes_any_length(tmp_path):
    problem = po.Problem(PRIOR, events, np.linspace(0, 1, 50), summary=count)
    method = Npe(quick(steps=300))
    trained = po.train(problem, method, simulations=1500, missing=False, workers=1)
    trained.save(tmp_path / "file")
    loaded = po.load_estimator(tmp_path / "file", parts=[count]).with_problem(problem)
    datasets = [np.linspace(0, 1, size) for size in (35, 70)]
    means = [each.sample(1000).mean() for each in loaded.posteriors(datasets)]
    assert means == pytest.approx(np.log([0.7, 1.4]), abs=0.06)
    assert loaded.sample(datasets[1], 1000).mean() == pytest.approx(means[1], abs=0.02)
    changed = po.Problem(PRIOR, events, np.linspace(0, 1, 50), summary=len)
    with pytest.raises(po.InputError, match="the summary now gives"):
        loaded.with_problem(changed)
