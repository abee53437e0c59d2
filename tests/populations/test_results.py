"""A population's tables, files, figures, cross-validation and checks."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from normal_hierarchy import Normals

import posterity as po
from posterity.checks.outlying_groups import outlying_group_notes
from posterity.checks.population_error import PopulationError
from posterity.samplers.hierarchical.posterior import sample_hierarchy
from posterity.simulation import Runner

CASE = Normals.drawn(8, 3, 0.2)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("population")
    po.infer(CASE.compiled(), out=path, workers=1)
    return path


def test_the_files_lead_with_the_population(folder):
    posterior, truth = po.load_posterior(folder), CASE.truth()[0]
    assert posterior.population.names == ("m", "m_sd") == posterior.names[:2]
    table = pd.read_csv(folder / "groups.tsv", sep="\t")
    np.testing.assert_allclose(table["mean"], truth[:, 2:].mean(axis=0), atol=0.01)
    expected = truth[:, 2:].var(axis=0) / np.mean(truth[:, 1] ** 2)
    np.testing.assert_allclose(table["shrinkage"], expected, rtol=0.15)
    variables = posterior.to_arviz(simulations=0).posterior
    assert variables["m_group"].sel(group="3").mean() == pytest.approx(table["mean"][3], abs=0.01)


def test_a_group_is_left_out_as_if_by_refitting(folder):
    found, whole = po.load_posterior(folder).loo("group"), CASE.truth(1)[1]
    refits = [Normals(np.delete(CASE.y, g, axis=0), CASE.noise).truth(1)[1] for g in range(8)]
    reliable = found.is_reliable
    assert reliable.sum() >= 7
    np.testing.assert_allclose(
        found.pointwise[reliable], whole - np.array(refits)[reliable], atol=0.1
    )


def test_the_report_has_the_fits_and_the_predictive_check(folder, tmp_path):
    posterior = po.load_posterior(folder)
    po.report.write_report(tmp_path / "page.html", posterior, posterior.problem)
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    for title in ("Individual and population fits", "Visual predictive check", "Shrinkage"):
        assert title in page
    in_python = CASE.in_python()
    axes = po.report.plot_vpc(posterior, in_python).axes[0]
    np.testing.assert_allclose(axes.lines[1].get_ydata(), np.sort(np.median(CASE.y, axis=1)))
    assert po.report.plot_group_fits(posterior, in_python).axes


def test_a_group_far_from_the_others_is_named():
    case = Normals.drawn(30, 3, 0.1)
    prior = case.in_python().prior
    assert not outlying_group_notes(case.truth(1000)[0], prior)
    case.y[7] += 3
    assert "m[7]" in outlying_group_notes(case.truth(1000)[0], prior)[0].message


def test_a_density_that_is_not_the_simulators_fails():
    problem = CASE.in_python(log_density=lambda theta, x: 4 * CASE.log_density(theta, x))
    verdict = po.infer(problem, workers=1, simulations=100_000).verdict
    assert any(f.check == "likelihood" and f.status == "failed" for f in verdict.findings)


@pytest.mark.parametrize(
    ("data", "offset", "factor", "faults"),
    [
        ((2, 0.5), 0, 1, set()),
        ((2, 0.5), 0.04, 1, {"summed-error"}),
        ((2, 0.5), 0, 0.92, {"summed-error"}),
        ((8, 0.01), 0.0024, 1, {"group-error"}),
    ],
)
def test_a_likelihoods_error_is_measured_over_the_groups(data, offset, factor, faults):
    """The two small errors move no single group by much, but the population by most of an sd."""
    case, rng = Normals.drawn(100, *data), np.random.default_rng(0)
    wrong = dataclasses.replace(case, noise=factor * case.noise)
    problem = case.in_python(log_density=lambda theta, x: wrong.log_density(theta + offset, x))
    by_group, hierarchy = Runner(problem, workers=1).group_log_likelihoods, problem.prior.hierarchy
    found = sample_hierarchy(problem.prior, by_group, rng=rng, evaluations=100_000, draws=1000)
    u = hierarchy.population.to_real(found.draws[:, :2])
    error = PopulationError(
        hierarchy, problem.groups, found.surrogate, u, hierarchy.effects(found.draws)
    )

    def simulate(theta):
        x = rng.normal(theta[2:, None], case.noise, case.y.shape)
        return x.reshape(-1, 1), lambda t: wrong.log_density(t[:, 2:, None] + offset, x).sum(axis=2)

    while not error.is_measured:
        error.add(simulate, rng)
    assert {finding.check for finding in error.findings() if finding.is_fault} == faults
