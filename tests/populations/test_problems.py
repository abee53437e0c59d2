"""How groups reach a Python function, a model of reactions and a PEtab problem."""

import math

import numpy as np
import pandas as pd
import pytest
from normal_hierarchy import PRIORS, SPREAD, Normals
from scipy import stats

import posterity as po
from posterity import priors
from posterity.errors import InputError, UnsupportedError
from posterity.petab import unbundle
from posterity.results import Pool
from posterity.simulation import Runner

RATE = priors.Varying(priors.LogNormal(-1, 1), SPREAD, "log")
TABLE = pd.DataFrame(
    {
        "id": ["a", "a", "a", "b", "b", "c", "c"],
        "time": [0, 1, 3, 0, 2, 1, 4],
        "dose": [10, None, None, 20, None, 5, None],
        "y": [None, 6.0, 3.0, None, 9.0, None, 1.0],
    }
)


def decay(**changes):
    entries = {"k": RATE, "scale": RATE, "noise": SPREAD} | changes
    observe = {"y": po.noise.Normal("scale * A", sd="noise")}
    return po.from_model(
        "A -> ; k * A; A = 0", TABLE, entries, observe, group="id", doses={"A": "dose"}
    )


def values_of(problem, theta, key, labels):
    return theta[:, [problem.prior.names.index(f"{key}[{label}]") for label in labels]]


@pytest.mark.parametrize(
    "log_density",
    [
        lambda t, x, c: stats.norm.logpdf(x[0], t[0] * c[0], t[1]),
        lambda t, x, c: stats.norm.logpdf(x, t[0] * c, t[1]).sum(),
        lambda t, x, c: -(((x[0] - t[0] * c[0]) / t[1]) ** 2) / 2 - math.log(t[1] * math.tau**0.5),
    ],
)
def test_an_unbatched_function_sees_its_own_groups_values(log_density):
    labels, c, y = ["x", 2.0, "x", "x", 2.0, "z"], np.arange(1.0, 7), np.linspace(0, 1, 6)
    y[5] = np.nan
    problem = po.Problem(
        po.Prior(PRIORS | {"noise": SPREAD}),
        lambda t, rng, c: t[:1] * c,
        y,
        replicates=True,
        groups=labels,
        covariates=c,
        log_density=log_density,
    )
    theta = problem.prior.sample(3)
    means = values_of(problem, theta, "m", "x2xx2") * c[:5]
    terms = stats.norm.logpdf(y[:5], means, theta[:, [2]])
    np.testing.assert_allclose(problem.pointwise_log_likelihood(theta)[:, :5], terms)
    by_group = np.column_stack([terms[:, [0, 2, 3]].sum(1), terms[:, [1, 4]].sum(1), [0] * 3])
    np.testing.assert_allclose(Runner(problem, workers=1).group_log_likelihoods(theta), by_group)
    np.testing.assert_allclose(problem.simulate(theta, workers=1)[:, :5, 0], means)
    held = problem.fix(noise=theta[0, 2])
    assert held.log_likelihood(np.delete(theta[0], 2)) == pytest.approx(terms[0].sum())
    assert problem.observing(y * 0).log_likelihood(theta[0]) != pytest.approx(terms[0].sum())


def test_subjects_have_their_own_values_doses_and_times():
    problem = decay()
    theta = problem.prior.sample(4)
    k, scale = (values_of(problem, theta, key, "aabc") for key in ("k", "scale"))
    expected = scale * [10, 10, 20, 5] * np.exp(-k * [1, 3, 2, 3])
    np.testing.assert_allclose(problem.predict(theta), expected, rtol=2e-5, atol=1e-8)
    np.testing.assert_array_equal(unbundle(problem.bundle()).predict(theta), problem.predict(theta))
    held = problem.fix(noise=1)
    np.testing.assert_allclose(held.predict(np.delete(theta, 4, 1)), expected, rtol=2e-5, atol=1e-8)


def test_one_subjects_failure_spares_the_others():
    table = pd.DataFrame(
        {"id": [1, 1, 2, 2], "time": [1, 2] * 2, "y": 1.0, "dose": [0.01, None] * 2}
    )
    observe = {"y": po.noise.Normal("x", sd=1)}
    problem = po.from_model(
        "-> x; k * x^2; x = 1", table, {"k": RATE}, observe, group="id", doses={"x": "dose"}
    )
    found = Runner(problem).group_log_likelihoods(np.array([[1, 1, 5, 0.1], [1, 1, 0.2, 0.1]]))
    assert found[0, 0] == -np.inf
    assert found[0, 1] == pytest.approx(found[1, 1], rel=1e-5)


def test_a_petab_problem_varies_between_experiments_or_groups_of_them(tmp_path):
    path = decay(k=RATE.typical, scale=RATE.typical).to_petab(tmp_path)
    assert po.load(path, prior={"k": RATE}).prior.names[-3:] == ("k[a]", "k[b]", "k[c]")
    problem = po.load(path, prior={"k": RATE}, groups={"a": "one", "b": "two", "c": "one"})
    theta = problem.prior.sample(2)
    k = values_of(problem, theta, "k", ["one", "one", "two", "one"])
    expected = theta[:, [2]] * [10, 10, 20, 5] * np.exp(-k * [1, 3, 2, 3])
    np.testing.assert_allclose(problem.predict(theta), expected, rtol=2e-5, atol=1e-8)
    assert unbundle(problem.bundle()).prior.names == problem.prior.names
    with pytest.raises(InputError, match="give c a group too"):
        po.load(path, prior={"k": RATE}, groups={"a": 1, "b": 2})
    with pytest.raises(InputError, match="'kk' is not a parameter"):
        po.load(path, prior={"kk": RATE})


def test_predictions_are_for_a_known_a_new_or_a_typical_subject():
    problem = decay()
    theta = np.tile([0.5, 0.3, 1, 0.1, 1, 0.2, 0.4, 0.8, 1, 1, 1], (2000, 1))
    schedule = {"twice": {"doses": {"A": {0: 8, 1: 4}}}}

    def rates(**options):
        found = po.predict(problem, theta, [2], "A", schedule, **options).values.ravel()
        return -np.log((np.sqrt(16 + 32 * found) - 4) / 16)

    np.testing.assert_allclose(rates(base="c"), 0.8, rtol=1e-5)
    np.testing.assert_allclose(rates(base="c", subject="typical"), 0.5, rtol=1e-5)
    for options in ({}, {"base": "c", "subject": "new"}):
        assert (
            stats.kstest(np.log(rates(**options)), stats.norm(np.log(0.5), 0.3).cdf).pvalue > 1e-3
        )


CASE = Normals.drawn(2, 2, 1.0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: decay(kk=RATE), "kk"),
        (lambda: CASE.in_python(groups=None), "m is Varying, so groups"),
        (lambda: CASE.in_python(groups=[1, 2, 3]), "each of the 4 rows"),
        (lambda: CASE.in_python(groups=[1, 2, None, 1]), "row 3 has no label"),
        (lambda: CASE.in_python(log_likelihood=np.sum), "log_density of one row"),
        (
            lambda: po.Problem(po.Prior({"m": SPREAD}), None, [1], replicates=True, groups=[1]),
            "Varying",
        ),
        (lambda: po.fit(CASE.in_python()), "a population has none"),
        (lambda: po.profile(decay()), "a population has none"),
        (lambda: decay().fix(k=1), "narrow prior"),
        (lambda: decay().to_petab("unused"), "PEtab has no Varying"),
        (
            lambda: po.infer(
                CASE.in_python(log_density=lambda t, x: np.where(x == CASE.y[1, 0], -np.inf, 0.0)),
                workers=1,
            ),
            "likelihood of group 1 is zero",
        ),
    ],
)
def test_bad_input_gets_one_line(call, message):
    with pytest.raises((InputError, UnsupportedError), match=message) as caught:
        call()
    assert "\n" not in str(caught.value)


def test_a_python_population_takes_another_prior_as_if_it_were_made_with_it():
    def made(entries):
        return po.Problem(
            po.Prior(entries), np.add, np.arange(4.0), replicates=True, groups=[1, 1, 2, 2]
        )

    entries = {"k": RATE, "noise": SPREAD}
    wider = priors.Varying(priors.LogNormal(3, 2), SPREAD, "log")
    for change in ({"k": wider}, {"noise": priors.Uniform(5, 6)}, {"noise": wider}):
        changed, expected = made(entries).with_prior(change), made(entries | change)
        assert changed.prior.names == expected.prior.names
        assert changed.member.prior.entries == expected.member.prior.entries
        assert changed.fingerprint() == expected.fingerprint()
    with pytest.raises(InputError, match="groups need a prior with a Varying parameter"):
        made(entries).with_prior({"k": SPREAD})
    with pytest.raises(InputError, match="needs a problem that has groups"):
        po.Problem(po.Prior({"k": SPREAD}), None, [1]).with_prior({"k": RATE})


def test_a_posterior_takes_a_new_prior_for_one_of_its_varying_parameters():
    prior = po.Prior({"k": RATE, "scale": RATE}).for_groups(["a", "b"])
    posterior = po.Posterior(Pool(prior.sample(20_000)), prior.names, prior)
    narrower = priors.Varying(priors.LogNormal(-0.8, 0.5), SPREAD, "log")
    typical = np.log(posterior.with_prior({"k": narrower}).sample(4000)[:, 0])
    assert (typical.mean(), typical.std()) == pytest.approx((-0.8, 0.5), abs=0.04)
    with pytest.raises(InputError, match="stay Varying"):
        posterior.with_prior({"k": SPREAD})
