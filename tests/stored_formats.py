"""The files in tests/fixtures: the problems behind them, and the questions that they answer.

Each file's answers were recorded by the release that wrote it, in `answers.json` beside it.
"""

import dataclasses
import json
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pandas as pd
from known_problems import gaussian

import posterity as po
from posterity import archive
from posterity.checks.ranks import Moments
from posterity.petab import unbundle

FIXTURES = Path(__file__).parent / "fixtures"
FOLDER = FIXTURES / "format-1"
SAMPLES = FOLDER / "samples"
THETA = [[-1.0], [0.5], [2.0]]
STORED_PAIRS = 100

POINTS = np.array([[0.4, -0.3], [0.9, 0.2], [1.6, 0.8]])
FLAT = np.array([0.7, 0.1, 0.5])
ROWS = np.array([[0.7, 0.1], [0.9, -0.2], [0.4, 0.3], [1.1, 0.0]])
FAR = 40 * FLAT


def stored_problem():
    return gaussian(version="1")


def rate_and_shift():
    return po.Prior({"rate": po.priors.LogUniform(0.1, 3), "shift": po.priors.Normal(0, 1)})


def three_values(theta, rng):
    x = np.column_stack([theta, theta.prod(axis=1)])
    return x + 0.3 * rng.standard_normal(x.shape)


def sometimes_failing(theta, rng):
    return np.where(
        rng.random((len(theta), 1)) < theta[:, :1] / 6, np.nan, three_values(theta, rng)
    )


def two_values(theta, rng):
    return three_values(theta, rng)[:, :2]


def flat_problem(simulator=three_values, prior=None, **options):
    options = {"batched": True, "data_names": ["u", "v", "w"], "version": "1", **options}
    return po.Problem(prior or rate_and_shift(), simulator, FLAT, **options)


def replicated_problem():
    return po.Problem(rate_and_shift(), two_values, ROWS, batched=True, replicates=True)


def folder_problem():
    """One parameter, which keeps the result files small, and a few failures."""

    def simulator(theta, rng):
        return np.where(theta > 2.5, np.nan, rng.normal(theta))

    prior = po.Prior({"mu": po.priors.Normal(0, 1)})
    return po.Problem(prior, simulator, [1.0], batched=True, version="1")


def petab_problem():
    return po.load(FOLDER / "petab" / "problem.yaml")


def log_sizes(x):
    return np.log(1 + x**2)


def means_of_rows(dataset):
    return dataset.mean(axis=0)


class Wedge:
    """A joint prior: uniform where 0 < rate < 2 and |shift| < rate."""

    bounds = ((0, 2), (-2, 2))

    def sample(self, n, seed):
        rate = 2 * np.sqrt(seed.random(n))
        return np.column_stack([rate, rate * seed.uniform(-1, 1, n)])

    def log_prob(self, theta):
        return np.where(np.abs(theta[:, 1]) < theta[:, 0], -np.log(4), -np.inf)


def wedge_prior():
    return po.Prior(Wedge(), names=["rate", "shift"])


class Squashed(eqx.Module):
    layer: eqx.nn.MLP

    def __call__(self, x):
        return jax.numpy.tanh(self.layer(x))


def squashed():
    return Squashed(eqx.nn.MLP(3, 4, 4, 1, activation=jax.nn.gelu, key=jax.random.key(0)))


def options_of(value):
    """A record of options as plain values."""
    if dataclasses.is_dataclass(value):
        fields = (field.name for field in dataclasses.fields(value))
        return {name: options_of(getattr(value, name)) for name in fields}
    return [options_of(each) for each in value] if isinstance(value, list | tuple) else value


def verdict_of(verdict):
    return {"status": verdict.status, "findings": [str(each) for each in verdict.findings]}


def ask_prior(posterior):
    prior = posterior.prior
    theta = prior.from_real(np.outer([-1.0, 0.2, 1.3], np.ones(prior.dim)))
    return {
        "theta": theta,
        "log_prob": posterior.log_prob(theta),
        "draws": posterior.sample(2, seed=1),
        "scales": prior.scales,
    }


def ask_pool(posterior):
    return {
        "draws": posterior.sample(3, seed=1),
        "names": posterior.names,
        "observed": posterior.observed,
        "method": posterior.method,
        "log_evidence": posterior.log_evidence,
        "verdict": verdict_of(posterior.verdict),
    }


def ask_chains(posterior):
    tree = posterior.to_arviz(16)
    return {
        "draws": tree["posterior"].to_dataset().to_array().values,
        "chains": tree["sample_stats"]["sampler_chain"].values,
    }


def ask_posterior(posterior):
    return ask_pool(posterior) | {"log_prob": posterior.log_prob(POINTS)}


def ask_fitted(fitted):
    x, density = ROWS if len(fitted.inputs.shape) == 2 else FLAT, fitted.network.density
    x = ROWS if fitted.network.mapping.name == "Summary" else x
    answers = {"names": fitted.names}
    if density.has_log_prob:
        answers["log_prob"] = fitted.log_prob(POINTS, x)
    # A ratio's draws come from a sampler, in which one rounding changes all that follows.
    if density.name != "ratio":
        answers["draws"] = fitted.sample(x, 3, seed=1)
    return answers


def ask_scores(scores):
    fitted = po.load_estimator(SAMPLES / "gaussian-linear.posterity")
    x = three_values(POINTS, np.random.default_rng(0))
    return [fitted.scores(POINTS, x, score) for score in scores if score.name != "velocity"]


def ask_emulator(emulator):
    return {
        "log_likelihood": emulator.log_likelihood(POINTS, FLAT),
        "simulated": emulator.simulate(POINTS, seed=1),
    }


def ask_predictor(predictor):
    prediction = predictor.predict([0.1, 0.5, 0.8], [0.3, -0.2, 0.4], [0.3, 0.9])
    return {"mean": prediction.mean, "log_prob": prediction.log_prob([0.0, 0.5])}


def ask_record(trained):
    """What every file from `train` holds beside its model."""
    return {
        "method": trained.method.name,
        "names": trained.names,
        "verdict": verdict_of(trained.verdict),
        "seed": trained.run["seed"],
    }


def ask_trained(trained):
    x = ROWS if trained.design.replicates else FLAT
    return ask_record(trained) | {
        "log_prob": trained.log_prob(POINTS, x),
        "draws": trained.sample(x, 3, seed=1),
    }


def ask_judged(trained):
    """With the checks of an ordinary dataset, and of one that no simulation is like."""
    checks = [
        {each.check: each.status for each in findings}
        for findings in trained.validation.at(trained.design.summaries(np.array([FLAT, FAR])))
    ]
    return ask_trained(trained) | {"checks": checks}


def ask_likelihood(trained):
    return ask_record(trained) | {"log_likelihood": trained.model.log_likelihood(POINTS, FLAT)}


def ask_trials(trained):
    x = np.array([[0.7, 1, 3, 0.5], [1.9, 0, 0, 1.0], [np.nan, 1, 5, 1.0]])
    return ask_record(trained) | {
        "log_likelihood": trained.model.log_likelihood(POINTS, x),
        "covariates": trained.trials.covariate_names,
    }


def ask_jana(trained):
    return ask_trained(trained) | ask_likelihood(trained) | {"h": trained.model.summaries(FLAT)}


def ask_marginals(trained):
    return ask_record(trained) | {
        "joint": trained.model.log_ratio(POINTS, FLAT),
        "shift": trained.model.log_ratio(POINTS[:, 1:], FLAT, ["shift"]),
    }


def ask_petab(trained):
    theta, problem = [[0.3, 0.8], [0.6, 1.4]], trained.problem
    return ask_record(trained) | {
        "log_prob": trained.log_prob(theta, problem.observed),
        "observed": problem.observed,
        "data_names": problem.data_names,
        "predicted": problem.predict(theta),
        "log_likelihood": problem.log_likelihood(theta),
    }


def ask_scope(posterior):
    scope, x = posterior.scope, three_values(POINTS, np.random.default_rng(0))
    conditional = scope.conditional or posterior.distribution.uncorrected.conditional
    return ask_posterior(posterior) | {
        "kind": scope.kind,
        "subjects": [each.subject for each in posterior.verdict.findings],
        "conditional": conditional.log_prob(POINTS, x),
        "region": scope.region.log_prob(POINTS),
        "distances": scope.near and scope.near.distance(x),
    }


def ask_problem(bundle):
    problem = unbundle(bundle)
    theta = problem.prior.from_real(np.zeros(problem.prior.dim))
    return {"names": problem.prior.names, "theta": theta, "predicted": problem.predict(theta)}


def ask_by_labels(estimator):
    return estimator.log_prob(POINTS, pd.Series(FLAT, index=["u", "v", "w"]).iloc[::-1])


def ask_search(search):
    x = three_values(POINTS, np.random.default_rng(0))
    wide = Moments(np.zeros(POINTS.shape), np.ones(POINTS.shape))
    return [(each.status, each.values["shifts"].tolist()) for each in search.at(x, wide)]


def ask_masses(fitted):
    theta = [[1, 1, 0.2, 0.8, 0, 1, 40], [2, 3, 0.6, 0.4, 1, 1, 170]]
    return {"log_prob": fitted.log_prob(theta, FLAT), "draws": fitted.sample(FLAT, 2, seed=1)}


def ask_held_out(trained):
    return ask_marginals(trained) | {"held_out": [each[:2] for each in trained.model.held_out]}


def dicts_of_arrays(count):
    """One of each structure, with irregular times and a gap."""
    rng = np.random.RandomState(0)
    trace = np.cumsum(rng.exponential(size=(count, 12, 2)), axis=1)
    trace[:, 3, 1] = np.nan
    shapes = {"map": (6, 6), "rows": (10, 2), "count": ()}
    return {"trace": trace} | {key: rng.normal(size=(count, *shapes[key])) for key in shapes}


def ask_structured(parts):
    fitted, x = parts[0], {key: each[0] for key, each in dicts_of_arrays(1).items()}
    features = fitted.inputs.mapping.bank(fitted.as_data(x)[None])[0]
    return {"features": np.nan_to_num(features[::7]), "log_prob": fitted.log_prob(POINTS, x)}


def ask_bank(bank):
    return np.nan_to_num(bank(dicts_of_arrays(2)["trace"][1:])[0, -200::7])


PAIRINGS = {
    "gaussian": "linear",
    "mixture": "additive",
    "autoregressive": "set",
    "spline": "sequence",
    "riemann": "transformer",
    "quantile": "sizes",
    "series": "module",
    "transport": "summary",
    "ratio": "mlp",
    "generator": "mlp",
    "flow-matching": "mlp",
}
"""Every density and every mapping, once."""

QUESTIONS = {
    "priors": ("posterior", ask_prior),
    "scipy-joint-prior": ("posterior", ask_prior),
    "edited-prior": ("posterior", ask_prior),
    "population-problem": ("problem", ask_problem),
    "population-prior": ("posterior", ask_prior),
    "edited-problem": ("problem", ask_problem),
    "reactions-problem": ("problem", ask_problem),
    "exact": ("posterior", ask_pool),
    "abc-smc": ("posterior", ask_posterior),
    "snpe": ("posterior", ask_posterior),
    "options": ("options", options_of),
    "scores": ("options", ask_scores),
    **{f"{density}-{mapping}": ("estimator", ask_fitted) for density, mapping in PAIRINGS.items()},
    "emulator": ("estimator", ask_emulator),
    "predictor": ("estimator", ask_predictor),
    "npe-own-summary": ("estimator", ask_judged),
    "npe-own-prior": ("estimator", ask_trained),
    "npe-petab": ("estimator", ask_petab),
    "nle": ("estimator", ask_likelihood),
    "nre": ("estimator", ask_likelihood),
    "carl": ("estimator", ask_likelihood),
    "amnre": ("estimator", ask_marginals),
    "jana": ("estimator", ask_jana),
    "nqe": ("estimator", ask_trained),
    "transport": ("estimator", ask_trained),
    "pfn": ("estimator", ask_trained),
    "flexcode-network": ("estimator", ask_trained),
    "flexcode-pipeline": ("estimator", ask_trained),
    "abc-mcmc-chains": ("posterior", ask_chains),
    "snpe-scope": ("posterior", ask_scope),
    "snpe-b-scope": ("posterior", ask_scope),
    "npe-labelled": ("estimator", ask_by_labels),
    "fitted-labelled": ("estimator", ask_by_labels),
    "nle-trials": ("estimator", ask_trials),
    "flexcode-chain": ("estimator", ask_trained),
    "amnre-held-out": ("estimator", ask_held_out),
    "discrete": ("estimator", ask_masses),
    "structured": ("options", ask_structured),
    "uneven-bank": ("options", ask_bank),
    "heavy-tailed-bank": ("options", lambda bank: bank(np.tan(np.arange(30.0))[None])[0, -12:]),
    "scored-set": ("options", ask_bank),
    "information-search": ("options", ask_search),
    "pooled-region": ("options", lambda region: region.log_prob([[1, 0.2], [0.5, 0.9]]).tolist()),
}
"""For each sample: the kind of file, and what it is asked."""


def samples(number):
    """The folder of a format's samples. After the first, it has only what that format changed."""
    return FIXTURES / f"format-{number}" / "samples"


def recorded(number):
    path = samples(number) / "answers.json"
    return json.loads(path.read_text()) if path.exists() else {}


def opened(name, number=1):
    path, kind = samples(number) / f"{name}.posterity", QUESTIONS[name][0]
    if kind in ("options", "problem"):
        return archive.load(path, kind)
    parts = [squashed()] if name.endswith("module") else [log_sizes, means_of_rows, Wedge()]
    return (po.load_posterior if kind == "posterior" else po.load_estimator)(path, parts=parts)


def answers_of(name, number):
    return QUESTIONS[name][1](opened(name, number))


def write_samples(recipes, number, again=()):
    """Write those that have no answers yet. A released sample is never written `again`."""
    if number != archive.FORMAT:
        raise SystemExit(f"This release writes format {archive.FORMAT}.")
    answers = recorded(number)
    for name in [name for name in recipes if name not in answers or name in again]:
        archive.save(samples(number) / f"{name}.posterity", QUESTIONS[name][0], recipes[name]())
        answers[name] = answers_of(name, number)
        lines = (
            f"{json.dumps(key)}: {json.dumps(value, default=np.ndarray.tolist)}"
            for key, value in answers.items()
        )
        (samples(number) / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
