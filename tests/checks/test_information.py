"""The search for lost information, on posteriors that are calibrated and yet wrong."""

from dataclasses import dataclass

import numpy as np
import pytest
from closed_forms import GaussianPosterior, finding, gaussian_problem, judged, statuses
from scipy import special, stats

import posterity as po
from posterity import archive
from posterity.arrays import generator
from posterity.checks.reductions import forward_selection
from posterity.results import Conditioned, Learning, Pool
from posterity.simulation import Runner

STEPS = 200
PHIS = np.linspace(-0.8, 0.8, 401)


def autoregression(theta, rng):
    """Of unit variance whatever φ, so that no single value says anything. The second θ is idle."""
    x, phi = rng.standard_normal((STEPS, len(theta))), theta[:, 0]
    for t in range(1, STEPS):
        x[t] = phi * x[t - 1] + np.sqrt(1 - phi**2) * x[t]
    return x.T


def series_problem(phi=0.5):
    prior = po.Prior({"phi": po.priors.Uniform(-0.8, 0.8), "idle": po.priors.Normal(0, 1)})
    x = autoregression(np.array([[phi, 0]]), np.random.default_rng(0))[0]
    return po.Problem(prior, autoregression, x, batched=True)


def from_first(steps):
    """The exact posterior given only so many steps, which is calibrated."""

    def draw(x, n, rng):
        now, last, noise = x[1:steps], x[: steps - 1], 1 - PHIS**2
        squares = now @ now - 2 * PHIS * (now @ last) + PHIS**2 * (last @ last)
        weights = special.softmax(-0.5 * (squares / noise + len(now) * np.log(noise)))
        phi = rng.choice(PHIS, n, p=weights) + rng.uniform(-0.002, 0.002, n)
        return np.column_stack([phi.clip(-0.8, 0.8), rng.standard_normal(n)])

    return draw


@pytest.mark.parametrize("steps", [1, 40])
def test_a_posterior_that_ignores_most_of_a_series_does_not_pass(steps):
    verdict = po.check(from_first(steps), series_problem(), workers=1)
    assert statuses(verdict)["calibration"] == "passed"
    lost = finding(verdict, "information")
    assert lost.is_fault and "phi is" in lost.message and "idle" not in lost.message
    assert "structure='series'" in verdict.reasons[0]
    assert not any("say little" in note for note in verdict.notes)
    if steps > 1:
        assert lost.values["widths"][0] == pytest.approx((STEPS / steps) ** 0.5, rel=0.3)


def test_the_exact_posterior_of_a_series_passes_and_may_blame_the_data():
    verdict = po.check(from_first(STEPS), series_problem(), workers=1)
    assert verdict.status == "passed"
    assert any("say little about idle" in note and "rival" in note for note in verdict.notes)


def test_saved_draws_are_searched_too():
    problem, rng = series_problem(), np.random.default_rng(1)
    theta = problem.prior.sample(600, rng)
    x = autoregression(theta, rng)
    draws = np.array([from_first(1)(each, 50, rng) for each in x])
    assert statuses(po.check(draws, pairs=(theta, x)))["information"] == "failed"


def test_draws_like_the_prior_are_searched_though_they_cannot_be_calibrated():
    problem, agreed = series_problem(), (po.results.Finding("agreement", "passed", "Runs agree."),)
    simulated = problem.simulate(problem.prior.sample(300), workers=1)
    prior = Pool(problem.prior.sample(4000))
    verdict = judged(problem, distribution=prior, findings=agreed, simulated=simulated)
    assert statuses(verdict)["information"] == "failed"


def unused_problem(**options):
    return po.Problem(
        gaussian_problem().prior,
        lambda t, rng: rng.normal(t[:, :1]),
        [0.5],
        batched=True,
        **options,
    )


def of_unused(x, n, rng):
    return rng.normal([x[0] / 2, 0], [0.5**0.5, 1], (n, 2))


@pytest.mark.parametrize(
    ("simulations", "options", "words"),
    [
        (None, {}, "The data say little about b"),
        (None, {"summary": np.copy}, "The summary of the data says little about b"),
        (400, {}, "lost information could not be ruled out"),
    ],
)
def test_the_data_are_blamed_only_after_a_search_with_power(simulations, options, words):
    verdict = po.check(of_unused, unused_problem(**options), simulations=simulations, workers=1)
    assert verdict.status == "passed"
    (note,) = [each for each in verdict.notes if "much like the prior" in each]
    assert words in note


@dataclass(frozen=True)
class Rough:
    """Calibrated, but with an error that differs from one dataset to the next.

    It sees each value with added noise of this sd, which is a fixed function of the dataset.
    """

    noise: float
    history = None

    def seen(self, x):
        return x + self.noise * stats.norm.ppf((1e4 * x) % 1)

    def sample(self, x, n, seed=0):
        return GaussianPosterior(noise=np.hypot(0.3, self.noise)).sample(self.seen(x), n, seed)

    def log_prob(self, theta, x):
        raise po.UnsupportedError("no density")


def test_the_error_at_each_dataset_is_measured_by_a_saved_validation(tmp_path):
    problem, rough = gaussian_problem([0.0], noise=0.3), Rough(0.15)
    validation = po.checks.validate(rough, Runner(problem, limit=4000, workers=1))
    archive.save(tmp_path / "v", "estimator", validation)
    x = np.random.default_rng(0).normal(size=(60, 1))
    verdicts = archive.load(tmp_path / "v", "estimator").judge(x, [()] * 60, rough)
    mean, sd = GaussianPosterior(noise=0.3).moments(x)
    errors = ((mean - rough.sample(x, 4000).mean(axis=1)) / sd)[:, 0]
    found = [finding(each, "information") for each in verdicts]
    assert [each.values["shifts"][0] for each in found] == pytest.approx(errors, abs=0.3)
    is_fault = np.array([each.is_fault for each in found])
    assert is_fault[np.abs(errors) > 0.75].all() and np.abs(errors).max() > 0.75
    assert not is_fault[np.abs(errors) < 0.15].any()


@dataclass(frozen=True, eq=False)
class Memorising:
    """The exact posterior, but on its training pairs it has moved towards the truth."""

    pairs: tuple
    history = None

    def sample(self, x, n, seed=0):
        draws = GaussianPosterior().sample(x, n, generator(seed))
        known = {each.tobytes(): theta for theta, each in zip(*self.pairs, strict=True)}
        for own, each in zip(draws, x, strict=True):
            own += (known.get(each.tobytes(), own.mean(axis=0)) - own.mean(axis=0)) / 2
        return draws

    def log_prob(self, theta, x):
        raise po.UnsupportedError("no density")


def test_a_gap_between_the_training_and_the_test_score_asks_for_more_simulations():
    problem = gaussian_problem()
    theta = problem.prior.sample(1000, seed=3)
    pairs = theta, problem.simulate(theta, seed=4, workers=1)
    lost = finding(judged(problem, Memorising(pairs), learning=Learning(pairs)), "information")
    # Halving z leaves a quarter of z², and half of that gap is the error.
    assert lost.values["unlearned"] == pytest.approx([(0.75 / 2) ** 0.5] * 2, abs=0.08)
    assert lost.status == "doubtful" and "not yet learned" in lost.message
    assert "Raise simulations" in lost.advice


@pytest.mark.parametrize(("values", "status"), [(6, "passed"), (1, "failed")])
def test_a_learned_likelihood_that_leaves_out_values_is_found(values, status):
    prior, observed = po.Prior({"a": po.priors.Normal(0, 1)}), np.linspace(1, 0, 6)
    problem = po.Problem(
        prior, lambda t, rng: rng.normal(t, 0.5, (len(t), 6)), observed, batched=True
    )
    answer = GaussianPosterior(noise=0.5 / values**0.5)
    draws = Conditioned(answer, observed[:values].mean(keepdims=True)).sample(4000)

    def log_likelihood(theta, x):
        return -2 * np.square(x[:values] - theta).sum(axis=1)

    learning = Learning(None, log_likelihood, np.zeros(6, bool))
    verdict = judged(problem, distribution=Pool(draws), learning=learning)
    assert statuses(verdict)["information"] == status


def test_checking_again_keeps_what_the_training_pairs_showed():
    problem = gaussian_problem()
    lost = po.results.Finding("information", "doubtful", "Lost.", basis="cases")
    posterior = po.Posterior(
        Conditioned(GaussianPosterior(), problem.observed),
        problem.prior.names,
        verdict=po.Verdict((lost,)),
        scope=po.results.Scope("prior"),
    )
    assert po.check(posterior, problem, workers=1).reasons == ["Lost."]


def test_forward_selection_finds_the_few_features_that_matter():
    rng = np.random.default_rng(0)
    theta, rows = rng.normal(size=(500, 2)), rng.normal(size=(500, 300))
    rows[:, [17, 230]] += 2 * theta
    assert set(forward_selection(theta, rows).argmax(axis=0)) == {17, 230}
    assert not forward_selection(rng.normal(size=(500, 2)), rows).size


@pytest.mark.parametrize("form", ["constant", "gaps", "huge", "dict", "certain"])
def test_awkward_data_raise_no_alarm_for_an_exact_posterior(form):
    switch = po.priors.Integer(0, 1)
    prior = po.Prior({"a": po.priors.Normal(0, 1), "on": switch})

    def simulator(theta, rng):
        noise = rng.standard_normal((len(theta), 12))
        rest = {"constant": 0 * noise, "gaps": np.where(noise > 1, np.nan, noise)}.get(form, noise)
        rest = np.exp(30 * noise) if form == "huge" else rest
        seen = rng.normal(theta, [1, 0.01 if form == "certain" else 0.3])
        return {"seen": seen, "rest": rest} if form == "dict" else np.hstack([seen, rest])

    def exact(x, n, rng):
        chance = special.expit((x[1] - 0.5) / (0.01 if form == "certain" else 0.3) ** 2)
        return np.column_stack([rng.normal(x[0] / 2, 0.5**0.5, n), rng.random(n) < chance])

    x = simulator(np.array([[0.5, 1]]), np.random.default_rng(0))
    x = {key: each[0] for key, each in x.items()} if form == "dict" else x[0]
    verdict = po.check(exact, po.Problem(prior, simulator, x, batched=True), workers=1)
    assert statuses(verdict)["information"] == "passed"


@pytest.mark.parametrize("stray, is_fault", [(0.005, False), (0.3, True)])
def test_a_certain_count_may_have_a_little_stray_mass(stray, is_fault):
    """The posterior sees a copy of the count that is sometimes wrong, and so is calibrated."""

    def copies(theta, rng):
        flipped = np.abs(theta - (rng.random(theta.shape) < stray))
        return np.hstack([theta + 0.01 * rng.standard_normal(theta.shape), flipped])

    def draw(x, n, rng):
        return np.abs(x[1] - (rng.random((n, 1)) < stray))

    problem = po.Problem(po.Prior({"n": po.priors.Integer(0, 1)}), copies, [1.0, 1.0], batched=True)
    verdict = po.check(draw, problem, simulations=6000, workers=1)
    assert finding(verdict, "information").is_fault == is_fault
