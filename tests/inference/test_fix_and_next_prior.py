"""`fix`, `with_prior` and a posterior as the next prior, against closed forms."""

import numpy as np
import pytest
from petab_files import sbml, write_problem
from scipy import stats

import posterity as po
from posterity import archive
from posterity.checks.earlier_posterior import earlier_posterior_findings
from posterity.petab import unbundle
from posterity.priors import Dirichlet, Integer, LogUniform, Normal, Ordered, Varying
from posterity.results import Finding, Pool

PASSED = po.Verdict((Finding("agreement", "passed", "The runs agree."),))
COVARIANCE = np.array([[1.0, 0.6, -0.3], [0.6, 2.0, 0.5], [-0.3, 0.5, 1.0]])
ABC = ("a", "b", "c")


def identity_problem(prior, **options):
    return po.Problem(prior, lambda theta, rng: theta, np.zeros(prior.dim), **options)


def posterior_of(theta, prior, verdict=PASSED):
    return po.Posterior(Pool(theta), prior.names, prior, verdict=verdict)


@pytest.fixture(scope="module")
def normal_posterior():
    theta = np.random.default_rng(0).multivariate_normal([1, 2, 3], COVARIANCE, 8000)
    return posterior_of(theta, po.Prior(dict.fromkeys(ABC, Normal(0, 10))))


def assert_normal(prior, mean, covariance, tolerance=0.06):
    theta, law = prior.sample(8000), stats.multivariate_normal(mean, covariance)
    np.testing.assert_allclose(theta.mean(axis=0), mean, atol=tolerance)
    np.testing.assert_allclose(np.cov(theta.T), covariance, atol=2 * tolerance)
    assert np.abs(prior.log_prob(theta) - law.logpdf(theta)).mean() < tolerance


@pytest.mark.parametrize("batched", [False, True])
def test_the_functions_of_a_fixed_problem_still_get_all_parameters(batched):
    problem = identity_problem(
        po.Prior(dict.fromkeys(ABC, Normal(0, 1))),
        log_likelihood=lambda t: -np.sum(t**2 * [1, 2, 3], axis=-1),
        gradient=lambda t: -2 * t * [1, 2, 3],
        batched=batched,
    ).fix(b=5)
    assert problem.prior.names == ("a", "c")
    assert problem.simulate([[1, 2]], workers=1).tolist() == [[1, 5, 2]]
    assert problem.log_likelihood([1, 2]) == -63
    assert problem.gradient([1, 2]).tolist() == [-2, -12]
    assert problem.fix(a=4).simulate([7]).tolist() == [4, 5, 7]


@pytest.mark.parametrize("version", [None, "1"])
def test_other_fixed_values_never_find_the_same_stored_simulations(version):
    problem = identity_problem(po.Prior(dict.fromkeys(ABC, Normal(0, 1))), version=version)
    first, again, other = (problem.fix(a=value).fingerprint() for value in (0, 0, 1))
    assert first == again != other


def test_a_block_is_fixed_whole_or_in_part():
    entries = {"w": Normal(0, 1, shape=3), "n": Integer(1, 4), "p": Dirichlet([1, 1])}
    problem = identity_problem(po.Prior(entries))
    assert problem.fix(w=0, p=[0.2, 0.8]).simulate([2]).tolist() == [0, 0, 0, 2, 0.2, 0.8]
    prior = problem.fix(**{"w[1]": 0, "n": 2}).prior
    assert (prior.names, prior.blocks["p"]) == (("w[0]", "w[2]", "p[0]", "p[1]"), slice(2, 4))
    with pytest.raises(po.UnsupportedError, match="all of p"):
        problem.fix(**{"p[0]": 0.5})


def test_a_population_keeps_its_structure_when_a_shared_parameter_is_fixed():
    varying = Varying(Normal(0, 1), sd=LogUniform(0.1, 1))
    prior = po.Prior({"a": Normal(0, 1), "m": varying, "b": Normal(0, 1)}).for_groups(["x", "y"])
    names = [name for name in prior.names if name != "a"]
    editing = po.priors.editing
    fixed = editing.product(editing.given(editing.factors(prior), {"a": 0}), names)
    assert (list(fixed.names), fixed.hierarchy.labels) == (names, ("x", "y"))


def test_a_joint_prior_is_conditioned_on_the_fixed_values(tmp_path):
    joint = po.Prior(stats.multivariate_normal([1, 2, 3], COVARIANCE), names=ABC)
    prior = identity_problem(joint).fix(b=5).prior
    slope = COVARIANCE[[0, 2], 1] / 2
    assert_normal(prior, [1, 3] + 3 * slope, COVARIANCE[::2, ::2] - 2 * np.outer(slope, slope))
    archive.save(tmp_path / "prior", "prior", prior)
    assert np.array_equal(archive.load(tmp_path / "prior", "prior").sample(5), prior.sample(5))


def test_an_ordered_prior_is_cut_at_the_fixed_value():
    problem = identity_problem(po.Prior({"t": Ordered(Normal(0, 1), 3), "s": Normal(0, 1)}))
    prior = problem.fix(**{"t[1]": 0.5}).prior
    below, above, _ = prior.sample(4000).T
    assert stats.kstest(below, stats.truncnorm(-np.inf, 0.5).cdf).pvalue > 0.001
    assert stats.kstest(above, stats.truncnorm(0.5, np.inf).cdf).pvalue > 0.001
    expected = stats.norm.logpdf([0, 1, 0]).sum() - stats.norm.logcdf([0.5, -0.5]).sum()
    assert prior.log_prob([0, 1, 0]) == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"aa": 1}, "'aa' is not an estimated parameter"),
        ({"a": np.nan}, "one finite number"),
        ({"a": "high"}, r"fix\['a'\] must be"),
        (dict.fromkeys(ABC, 0), "leaves no parameter"),
    ],
)
def test_bad_values_to_fix_are_named(values, message):
    with pytest.raises(po.InputError, match=message):
        identity_problem(po.Prior(dict.fromkeys(ABC, Normal(0, 1)))).fix(**values)


@pytest.fixture(scope="module")
def decay(tmp_path_factory):
    parameters = """parameterId|parameterScale|lowerBound|upperBound|nominalValue|estimate
                    x0|log10|0.1|10|1|1
                    k|log10|0.01|100|0.5|1
                    sd|lin|0|1|0.1|0"""
    model = sbml({"x": 1}, {"k": 1, "x0": 1}, [("x", None, "k * x")], initial={"x": "x0"})
    observables = "observableId|observableFormula|noiseFormula\ny|x|sd"
    folder = tmp_path_factory.mktemp("decay")
    return write_problem(folder, 1, model, parameters=parameters, observables=observables)


def decay_likelihood(x0, k, sd):
    return stats.norm.logpdf([0.6, 0.4], x0 * np.exp(-k * np.array([1, 2])), sd).sum()


def test_a_compiled_problem_fixes_and_frees_parameters_and_its_bundle_keeps_that(decay):
    fixed = po.load(decay).fix(x0=2, sd=0.3)
    for problem in (fixed, unbundle(fixed.bundle())):
        assert problem.log_likelihood([0.7]) == pytest.approx(decay_likelihood(2, 0.7, 0.3), 1e-5)
    slope = (decay_likelihood(2, 0.7001, 0.3) - decay_likelihood(2, 0.6999, 0.3)) / 2e-4
    assert fixed.gradient([0.7]) == pytest.approx([slope], 1e-4)
    freed = po.load(decay, prior={"sd": stats.gamma(2), "k": Normal(1, 1)})
    assert freed.prior.names == ("x0", "k", "sd")
    assert freed.log_likelihood([2, 1, 0.5]) == pytest.approx(decay_likelihood(2, 1, 0.5), 1e-5)
    assert freed.log_objective_prior([2, 1, 1]) == pytest.approx(stats.norm.logpdf(0) - 1)
    assert freed.fingerprint() != freed.with_prior({"k": Normal(1, 2)}).fingerprint()
    with pytest.raises(po.InputError, match="prior: 'kk' is not a parameter"):
        po.load(decay, prior={"kk": Normal(0, 1)})


def test_a_posterior_serves_for_the_parameters_that_a_problem_shares(decay):
    earlier = po.Prior({"other": Normal(0, 1), "k": LogUniform(0.01, 100, parameter_scale="log")})
    z = np.random.default_rng(0).standard_normal((4000, 2))
    problem = po.load(decay, prior=posterior_of(np.exp(0.2 * z), earlier))
    for prior in (problem.prior, unbundle(problem.bundle()).prior):
        assert (prior.names, prior.scales) == (("x0", "k"), ("log10", "log"))
        x0, k = np.log(prior.sample(2000)).T
        assert stats.kstest(x0 / np.log(10), stats.uniform(-1, 2).cdf).pvalue > 0.001
        assert stats.kstest(k, stats.norm(0, 0.2).cdf).statistic < 0.04
        expected = stats.lognorm(0.2).logpdf(1.1) - np.log(2 * np.log(100))
        assert prior.log_prob([2, 1.1]) == pytest.approx(expected, abs=0.05)


@pytest.mark.slow
def test_a_fit_under_an_earlier_posterior_keeps_the_other_blank_priors_flat(decay):
    earlier = po.Prior({"k": LogUniform(0.01, 100, parameter_scale="log")})
    draws = 0.405 * np.exp(0.2 * np.random.default_rng(0).standard_normal((4000, 1)))
    problem = po.load(decay, prior=posterior_of(draws, earlier))
    assert po.fit(problem, starts=4, workers=1).theta[0] == pytest.approx([0.9, 0.405], rel=0.02)


def test_the_fitted_prior_has_the_posteriors_density_marginals_and_conditionals(normal_posterior):
    problem = po.Problem(normal_posterior, lambda theta, rng: theta, np.zeros(3))
    prior = problem.prior
    assert_normal(prior, [1, 2, 3], COVARIANCE)
    u = prior.to_real(theta := prior.sample(5))
    np.testing.assert_allclose(prior.from_real(u), theta)
    expected = prior.log_prob_real(u) + prior.log_jacobian(theta)
    np.testing.assert_allclose(prior.log_prob(theta), expected)
    slope = COVARIANCE[[0, 2], 1] / 2
    left = COVARIANCE[::2, ::2] - 2 * np.outer(slope, slope)
    assert_normal(problem.fix(b=3).prior, np.add([1, 3], slope), left)
    apart = COVARIANCE * [[1, 0, 1], [0, 0, 0], [1, 0, 1]] + np.diag([0, 1, 0])
    assert_normal(problem.with_prior({"b": Normal(7, 1)}).prior, [1, 7, 3], apart)


def test_the_fitted_prior_keeps_two_modes_and_a_bound():
    rng = np.random.default_rng(0)
    draws = np.where(rng.random(8000) < 0.3, rng.exponential(0.1, 8000), rng.normal(5, 0.2, 8000))
    posterior = posterior_of(draws[:, None], po.Prior({"a": po.priors.Uniform(0, 10)}))
    prior = po.Problem(posterior, None, [0.0]).prior
    assert stats.ks_2samp(prior.sample(8000)[:, 0], draws).statistic < 0.025
    assert prior.log_prob([-0.01]) == -np.inf
    assert prior.log_prob([2.5]) < -10


def test_two_datasets_in_turn_give_the_posterior_of_both(tmp_path):
    design = np.random.default_rng(1).normal(size=(8, 2))
    y = design @ [1.0, -1.0] + np.random.default_rng(2).normal(size=8)

    def problem(prior, rows):
        def log_likelihood(theta):
            return stats.norm.logpdf(y[rows], theta @ design[rows].T).sum(axis=1)

        return po.Problem(prior, None, y[rows], log_likelihood=log_likelihood, batched=True)

    first = po.infer(problem(po.Prior({n: Normal(0, 3) for n in "ab"}), slice(4)), workers=1)
    first.save(tmp_path / "first")
    second = po.infer(problem(po.load_posterior(tmp_path / "first"), slice(4, 8)), workers=1)
    covariance = np.linalg.inv(design.T @ design + np.eye(2) / 9)
    sd, theta = np.sqrt(np.diag(covariance)), second.sample(4000)
    assert second.verdict.status == "passed"
    assert np.abs((theta.mean(axis=0) - covariance @ design.T @ y) / sd).max() < 0.1
    np.testing.assert_allclose(theta.std(axis=0), sd, rtol=0.06)
    evidence = stats.multivariate_normal(np.zeros(8), 9 * design @ design.T + np.eye(8)).logpdf(y)
    assert first.log_evidence + second.log_evidence == pytest.approx(evidence, abs=0.1)


def test_no_pass_rests_on_the_far_tail_of_an_earlier_posterior_or_on_a_doubtful_one(
    normal_posterior,
):
    def statuses(posterior, centre, **fixed):
        prior = po.Problem(posterior, None, [0.0]).fix(**fixed).prior
        theta = centre + 0.3 * np.random.default_rng(0).standard_normal((1000, len(centre)))
        return {each.status for each in earlier_posterior_findings(theta, prior, None)}

    assert statuses(normal_posterior, [1.5, 2, 3]) == {"passed"}
    assert statuses(normal_posterior, [6, 2, 3]) == {"doubtful"}
    assert "doubtful" in statuses(normal_posterior, [3.4, 5], b=10)
    unchecked = posterior_of(normal_posterior.sample(1000), normal_posterior.prior, po.Verdict())
    assert "doubtful" in statuses(unchecked, [1.5, 2, 3])


def test_a_posterior_that_cannot_serve_is_refused(normal_posterior, decay):
    with pytest.raises(po.InputError, match="estimates none of the posterior's a, b, c"):
        po.load(decay, prior=normal_posterior)
    discrete = po.Prior({"n": Integer(1, 4)})
    with pytest.raises(po.UnsupportedError, match="discrete"):
        po.Problem(posterior_of(discrete.sample(500), discrete), None, [0.0])
    with pytest.raises(po.InputError, match="20 draws are too few"):
        po.Problem(posterior_of(normal_posterior.sample(20), normal_posterior.prior), None, [0.0])
