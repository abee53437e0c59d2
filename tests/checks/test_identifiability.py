"""The words for posteriors whose draws are exact, by rejection from the prior."""

import numpy as np
import pytest

import posterity as po
from posterity.checks import identifiability_words
from posterity.checks.prior_influence import parameter_notes
from posterity.priors import LogNormal, LogUniform, Normal, Uniform

WIDE = LogUniform(0.01, 100)


def posterior(priors, residuals, seed=0):
    prior, rng = po.Prior(priors), np.random.default_rng(seed)
    theta = prior.sample(300_000, rng)
    squares = np.square(np.atleast_2d(residuals(*theta.T))).sum(axis=0)
    theta = theta[rng.random(len(theta)) < np.exp(-squares / 2)][:1000]
    assert len(theta) > 400
    return theta, prior, rng


@pytest.mark.parametrize(
    ("priors", "residuals", "formula"),
    [
        ([WIDE] * 2, lambda a, b: (a * b - 2) / 0.2, "a*b"),
        ([LogNormal(0, 1)] * 2, lambda a, b: (a / b - 2) / 0.1, "a/b"),
        ([Uniform(0, 10)] * 2, lambda a, b: (a * b - 6) / 0.2, "a*b"),
        ([WIDE, LogUniform(0.1, 10)], lambda a, b: (a * b * b - 30) / 3, "a*b^2"),
        ([WIDE] * 3, lambda a, b, c: (a * b / c - 2) / 0.2, "a*b/c"),
        ([Normal(0, 1)] * 2, lambda a, b: (a + b - 1) / 0.05, "a + b"),
        ([Uniform(0, 1)] * 2, lambda a, b: (a + b - 0.6) / 0.01, "a + b"),
    ],
)
def test_a_ridge_is_named(priors, residuals, formula):
    words = identifiability_words(*posterior(dict(zip("abc", priors, strict=False)), residuals))
    assert words == [f"only {formula} is determined"] * len(priors)


@pytest.mark.parametrize("seed", range(3))
def test_each_kind_gets_its_note(seed):
    priors = dict.fromkeys(["fast", "slow", "unused"], WIDE) | {"known": Normal(0, 1)}
    found = posterior(priors, lambda fast, slow, _, known: [1 / fast, slow, 3 * known - 1], seed)
    notes = {each.values["kind"]: each.values["names"] for each in parameter_notes(*found)}
    assert notes["bounded on one side only, from below"] == ("fast",)
    assert notes["bounded on one side only, from above"] == ("slow",)
    assert (notes["uninformed"], notes["determined"]) == (("unused",), ("known",))


def test_a_product_is_given_with_its_interval():
    found = posterior({"a": WIDE, "b": WIDE}, lambda a, b: (a * b - 2) / 0.1)
    (note,) = [each for each in parameter_notes(*found) if each.check == "identifiability"]
    assert note.message.startswith("Of a, b, only a*b is determined: 95% of it lies between 1.")
    assert not any("say little" in each.message for each in parameter_notes(*found))


def test_strong_correlation_is_no_ridge_if_the_data_end_it():
    rng, prior = np.random.default_rng(0), po.Prior({"a": WIDE, "b": WIDE})
    theta = np.exp(rng.multivariate_normal([0, 0], [[0.5, -0.499], [-0.499, 0.5]], 1000))
    assert identifiability_words(theta, prior, rng) == ["determined"] * 2
    assert not parameter_notes(theta, prior, rng)


def test_what_the_prior_holds_constant_is_not_credited_to_the_data():
    rng, prior = np.random.default_rng(0), po.Prior({"w": po.priors.Dirichlet([1, 1, 1])})
    assert identifiability_words(prior.sample(1000, rng), prior, rng) == ["not informed"] * 3
