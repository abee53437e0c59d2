"""A saved result is refused with code, or a problem, other than those that it was made with."""

import dataclasses
import functools
import logging
import shutil

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import stored_formats as stored
from estimator_cases import shaken
from scipy import stats
from sklearn.base import BaseEstimator, RegressorMixin
from stored_formats import FLAT, FOLDER, POINTS, SAMPLES, flat_problem, three_values

import posterity as po
from posterity import priors
from posterity.cli import main
from posterity.estimators import densities, layers, mappings
from posterity.methods import FlexCode

QUICK = FlexCode(regressor="neighbours", terms=3, tensor=False)


def named(name, function):
    """A function as it would be after an edit: with the name of the first."""
    function.__qualname__ = name
    return function


def roots(x):
    return np.cbrt(x)


def train(problem, check_simulations=400):
    options = {"simulations": 300, "check_simulations": check_simulations, "workers": 1}
    return po.train(problem, QUICK, missing=False, **options)


@pytest.fixture(scope="module")
def summarised(tmp_path_factory):
    path = tmp_path_factory.mktemp("trained") / "roots.zip"
    trained = train(flat_problem(summary=roots))
    trained.save(path)
    return path, trained


@pytest.mark.parametrize(
    ("edited", "message"),
    [
        (lambda x: 1.01 * np.cbrt(x), "the summary now gives .*, as value 1, where it gave"),
        (lambda x: np.cbrt(x)[:, ::-1], "now gives"),
        (lambda x: np.cbrt(np.maximum(x, -0.5)), "now gives -0.7937"),
        (lambda x: np.cbrt(x[:, :2]), "now has 2 values where it had 3"),
        (lambda x: x["u"], r"now fails \(the summary raised IndexError"),
    ],
    ids=["a factor", "the order", "far from the observation", "the size", "an error"],
)
def test_an_edited_summary_is_refused(summarised, edited, message):
    with pytest.raises(po.InputError, match=f"roots.zip: your roots has changed.*{message}"):
        po.load_estimator(summarised[0], parts=[named("roots", edited)])


def test_a_summary_that_is_only_written_otherwise_is_taken(summarised, tmp_path):
    path, trained = summarised
    again = named("roots", lambda x: np.sign(x) * np.abs(x) ** (1 / 3))
    loaded = po.load_estimator(path, parts=[again]).with_problem(flat_problem(summary=again))
    assert loaded.log_prob(POINTS, FLAT) == pytest.approx(trained.log_prob(POINTS, FLAT))
    loaded.save(tmp_path / "again.zip")
    with pytest.raises(po.InputError, match="has changed"):
        po.load_estimator(tmp_path / "again.zip", parts=[named("roots", lambda x: x)])


def test_the_examples_come_out_of_the_budget_for_checks(summarised):
    assert summarised[1].run["counts"]["check_simulations"] == 400
    assert len(summarised[1].design.examples) > 30


def test_without_simulations_to_spare_a_placeholder_for_the_data_still_tells(tmp_path):
    problem = po.Problem(
        stored.rate_and_shift(), three_values, np.zeros(3), batched=True, summary=roots
    )
    train(problem, check_simulations=0).save(tmp_path / "file")
    with pytest.raises(po.InputError, match="your roots has changed"):
        po.load_estimator(tmp_path / "file", parts=[named("roots", lambda x: x)])


def test_the_random_values_of_a_summary_are_not_held_against_it(tmp_path):
    rng = np.random.default_rng(0)

    def jittered(x, scale=1.0):
        return np.column_stack([scale * x[:, :2], x[:, 2] + 0.01 * rng.random(len(x))])

    train(flat_problem(summary=jittered), check_simulations=0).save(tmp_path / "file")
    po.load_estimator(tmp_path / "file", parts=[jittered])
    doubled = named(jittered.__qualname__, functools.partial(jittered, scale=2.0))
    with pytest.raises(po.InputError, match="has changed"):
        po.load_estimator(tmp_path / "file", parts=[doubled])


def wedge(**changes):
    return type("Wedge", (stored.Wedge,), changes)()


def steeper(self, theta):
    return stored.Wedge.log_prob(self, theta) + theta[:, 0]


def wider(self, theta):
    return np.where(np.abs(theta[:, 1]) < 1.3 * theta[:, 0], -np.log(4), -np.inf)


OWN_MAP = {
    "to_real": lambda self, theta: theta,
    "from_real": lambda self, u: u,
    "log_jacobian": lambda self, theta: np.zeros(len(theta)),
}


@pytest.mark.parametrize(
    ("edited", "what"),
    [
        (wedge(log_prob=steeper), "log density"),
        (wedge(log_prob=wider), "log density now gives -1.386.* where it gave -inf"),
        (wedge(**OWN_MAP), "map to the real numbers"),
    ],
)
def test_an_edited_joint_prior_is_refused(edited, what, tmp_path):
    prior = stored.wedge_prior()
    po.Posterior(prior, prior.names, prior).save(tmp_path / "file")
    po.load_posterior(tmp_path / "file", parts=[wedge()])
    with pytest.raises(po.InputError, match=f"your Wedge has changed.*prior's {what}"):
        po.load_posterior(tmp_path / "file", parts=[edited])


def own_density(tails=1.0, spread=1.0):
    class Shifted(densities.Density):
        def size(self, dim):
            return dim

        def log_prob(self, p, z):
            return layers.normal_log_pdf(tails * (z - p)).sum()

        def draw(self, p, noise):
            return p + spread * noise

    return Shifted


def own_mapping(activation=jnp.sin):
    class Waves(mappings.Mapping):
        def init(self, rng, shape, pairs):
            return layers.matrix(rng, shape[0], 4)

        def apply(self, weights, x):
            return activation(layers.affine(weights, x))

    return Waves


def untrained(*parts):
    theta = stored.rate_and_shift().sample(100)
    x = three_values(theta, np.random.default_rng(0))
    return shaken(po.Estimator(*parts).prepare(theta, x).fitted, 0.2)


def test_an_edited_density_or_mapping_is_refused(tmp_path):
    untrained(own_density()(), own_mapping()()).save(tmp_path / "file")
    po.load_estimator(tmp_path / "file", parts=[own_density(), own_mapping()])
    for parts, what in [
        ([own_density(tails=1.1), own_mapping()], "log density"),
        ([own_density(spread=1.1), own_mapping()], "draw"),
        ([own_density(), own_mapping(jnp.tanh)], "summary"),
    ]:
        with pytest.raises(po.InputError, match=f"Shifted or .*Waves has changed.*'s {what}"):
            po.load_estimator(tmp_path / "file", parts=parts)


def test_an_edited_function_in_the_place_of_a_mapping_is_refused(tmp_path):
    untrained("gaussian", roots).save(tmp_path / "file")
    po.load_estimator(tmp_path / "file", parts=[roots])
    with pytest.raises(po.InputError, match=r"your roots has changed.*mapping's summary"):
        po.load_estimator(tmp_path / "file", parts=[named("roots", lambda x: x)])


def own_regressor(shrinkage):
    class Shrunk(RegressorMixin, BaseEstimator):
        def fit(self, features, targets):
            self.mean_ = shrinkage() * targets.mean()
            return self

        def predict(self, features):
            return np.full(len(features), self.mean_)

    return Shrunk()


def test_an_edited_regressor_is_refused_but_a_random_one_is_not(tmp_path):
    steady, random = (own_regressor(each) for each in (lambda: 1, np.random.default_rng(0).random))
    for regressor, path in [(steady, tmp_path / "steady"), (random, tmp_path / "random")]:
        method = dataclasses.replace(QUICK, regressor=regressor)
        po.train(flat_problem(), method, simulations=300, check_simulations=1, workers=1).save(path)
        po.load_estimator(path, parts=[regressor])
    with pytest.raises(po.InputError, match="Shrunk has changed"):
        po.load_estimator(tmp_path / "steady", parts=[own_regressor(lambda: 0.9)])


def prior_with(**changes):
    return po.Prior(stored.rate_and_shift().marginals | changes)


OTHER_PROBLEMS = {
    r"prior of shift was Normal\(.*1.*and is Normal\(.*1.1": {
        "prior": prior_with(shift=priors.Normal(0, 1.1))
    },
    "prior of rate was LogUniform.*and is Uniform": {
        "prior": prior_with(rate=priors.Uniform(0.1, 3))
    },
    "prior's log density at rate=": {"prior": stored.wedge_prior()},
    "parameters were rate, shift, and are shift, rate": {
        "prior": po.Prior(dict(reversed(prior_with().marginals.items())))
    },
    "value 2 of the data was 'v', and is 'w'": {"data_names": ["u", "w", "v"]},
    "the summary now gives": {"summary": None},
}


@pytest.mark.parametrize("message", OTHER_PROBLEMS)
def test_another_problem_is_refused_with_what_differs(summarised, message):
    other = flat_problem(**{"summary": roots} | OTHER_PROBLEMS[message])
    with pytest.raises(po.InputError, match=f"trained for another problem: .*{message}"):
        summarised[1].with_problem(other)


def test_the_same_problem_may_be_stated_otherwise_and_have_other_data(summarised):
    prior = prior_with(rate=stats.loguniform(0.1, 3), shift=stats.norm())
    observed = pd.Series(2 * FLAT, index=["u", "v", "w"])
    problem = po.Problem(prior, three_values, observed, batched=True, summary=roots)
    assert summarised[1].with_problem(problem).posterior(FLAT).predictive(2).shape == (2, 3)


def test_a_posterior_is_refused_with_another_prior():
    problem = stored.folder_problem()
    other = po.Problem(
        po.Prior({"mu": priors.Normal(1, 1)}), problem.simulator, [1.0], batched=True
    )
    with pytest.raises(po.InputError, match=r"results.*another problem: the prior of mu was"):
        po.load_posterior(FOLDER / "results", problem=other)


def edited_petab(folder, file, old, new, **options):
    path = shutil.copytree(FOLDER / "petab", folder / "petab") / file
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    return po.load(path.with_name("problem.yaml"), **options)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (("measurements.tsv", "c\t3", "c\t4"), r"was 'left\[c, t=3\]', and is 'left\[c, t=4\]'"),
        (("observables.tsv", "made\tb", "made\t2 * b"), r"now gives .*, as made\[c, t=2\],"),
        (("observables.tsv", "0.1", "0.15"), r"now gives .*, as left\[c, t=1\],"),
        (("parameters.tsv", "0.05", "0.01"), "the prior of k was"),
    ],
)
def test_an_edited_petab_design_is_refused(edit, message, tmp_path):
    with pytest.raises(po.InputError, match=message):
        stored.opened("npe-petab").with_problem(edited_petab(tmp_path, *edit))


def test_other_measurements_and_tolerances_are_the_same_design(tmp_path):
    problem = edited_petab(tmp_path, "measurements.tsv", "0.62", "0.5", rtol=0.01)
    assert stored.opened("npe-petab").with_problem(problem).problem is problem


SCRIPT = """
import numpy as np, posterity as po
from stored_formats import flat_problem

def roots(x):
    return {summary}

problem = flat_problem(summary=roots, data_names={names})
"""


@pytest.mark.parametrize("command", ["apply", "check"])
@pytest.mark.parametrize(
    ("summary", "names", "message"),
    [("x", list("uvw"), "your roots has changed"), ("np.cbrt(x)", list("vuw"), "was 'u'")],
)
def test_the_commands_refuse_too(summarised, command, summary, names, message, tmp_path, capsys):
    script, data = tmp_path / "model.py", tmp_path / "data.csv"
    script.write_text(SCRIPT.format(summary=summary, names=names))
    data.write_text("u,v,w\n0.7,0.1,0.5\n")
    rest = [data, "--out", tmp_path / "out", "--problem"] if command == "apply" else []
    assert main(list(map(str, [command, summarised[0], *rest, script]))) == 2
    assert message in capsys.readouterr().err


def released(name, *parts):
    return po.load_estimator(SAMPLES / f"{name}.posterity", parts=parts)


def test_a_file_of_the_first_release_says_what_it_takes_on_trust(caplog):
    with caplog.at_level(logging.WARNING, "posterity"):
        trained = released("npe-own-summary", stored.log_sizes)
    assert "recorded nothing of what your log_sizes computed" in caplog.text
    assert any(
        "summary" in note and "0.1.0" in note for note in trained.posterior(FLAT).verdict.notes
    )
    trained.with_problem(flat_problem(summary=stored.log_sizes))


@pytest.mark.parametrize("edited", [lambda x: np.log2(1 + x**2), lambda x: np.log(1.2 + x**2)])
def test_its_test_cases_show_an_edited_summary(edited):
    edited = named("log_sizes", edited)
    with pytest.raises(po.InputError, match="the summary or the simulator has changed"):
        released("npe-own-summary", edited).with_problem(flat_problem(summary=edited))


def test_its_test_cases_show_an_edited_joint_prior():
    def narrower(self, theta):
        return stored.Wedge.log_prob(self, theta * [1, 1.2])

    def lower(self, n, seed):
        return stored.Wedge.sample(self, n, seed) * seed.random((n, 1))

    for edited, message in [(wedge(log_prob=narrower), "rules out"), (wedge(sample=lower), "mean")]:
        with pytest.raises(po.InputError, match=f"your joint prior has changed.*{message}"):
            released("npe-own-prior", edited)
