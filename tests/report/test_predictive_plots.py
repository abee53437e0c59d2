"""A predictive plot shows simulations of the problem that it is given."""

import numpy as np
import pytest

import posterity as po
from posterity import report
from posterity.report import page
from posterity.results import Pool

TIMES = np.arange(20.0)
TRUTH = {"rate": 0.1, "gain": 5.0}


def decay(dose, names=("rate", "gain"), calls=None, **options):
    """`dose` is a function, so that it can read a file or a setting."""

    def simulate(theta, rng):
        if calls is not None:
            calls.write_text(f"{calls.read_text()}.")
        rate, gain = (theta[:, [names.index(name)]] for name in TRUTH)
        return dose() * gain * np.exp(-rate * TIMES + 0.01 * rng.standard_normal((len(theta), 20)))

    prior = po.Prior({name: po.priors.LogUniform(0.01, 10) for name in names})
    return po.Problem(prior, simulate, curve(1), batched=True, **options)


def curve(dose):
    return dose * TRUTH["gain"] * np.exp(-TRUTH["rate"] * TIMES)


def checked(problem):
    prior = problem.prior
    noise = 1e-3 * np.random.default_rng(0).standard_normal((4000, 2))
    draws = Pool([TRUTH[name] for name in prior.names] * (1 + noise))
    verdict = po.check(po.Posterior(draws, prior.names), problem, simulations=400, workers=1)
    return po.Posterior(draws, prior.names, prior, problem.observed, verdict)


def median(posteriors, problem):
    return report.plot_predictive(posteriors, problem).axes[0].lines[0].get_ydata()


@pytest.mark.parametrize("options", [{}, {"version": "1"}])
def test_another_dose_gives_another_curve(options):
    posterior, other = checked(decay(lambda: 1, **options)), decay(lambda: 0.1, **options)
    np.testing.assert_allclose(median(posterior, other), curve(0.1), rtol=0.01)


def test_a_setting_that_changed_after_the_checks_is_seen():
    setting = {"dose": 1}
    problem = decay(lambda: setting["dose"])
    posterior, setting["dose"] = checked(problem), 3
    np.testing.assert_allclose(median(posterior, problem), curve(3), rtol=0.01)


def test_a_file_that_the_simulator_reads_is_seen(tmp_path):
    def problem():
        return decay(lambda: float((tmp_path / "dose").read_text()))

    (tmp_path / "dose").write_text("1")
    posterior = checked(problem())
    (tmp_path / "dose").write_text("7")
    np.testing.assert_allclose(median(posterior, problem()), curve(7), rtol=0.01)


def test_the_checked_problem_is_not_simulated_again(tmp_path):
    (calls := tmp_path / "calls").touch()
    problem = decay(lambda: 1, calls=calls)
    posterior, before = checked(problem), calls.read_text()
    np.testing.assert_allclose(median(posterior, problem), curve(1), rtol=0.01)
    assert calls.read_text() == before != ""


def test_parameters_are_matched_by_name():
    swapped = decay(lambda: 1, ("gain", "rate"))
    both = {"one": checked(decay(lambda: 1)), "other": checked(swapped)}
    lines = report.plot_predictive(both, swapped, simulations=200).axes[0].lines
    np.testing.assert_allclose([lines[i].get_ydata() for i in (0, 3)], [curve(1)] * 2, rtol=0.01)
    assert report.plot_marginals(both, ["gain"]).axes[0].get_xlim()[0] > np.log10(4.9)
    other = po.Prior({name: po.priors.Normal(0, 1) for name in ("rate", "lag")})
    with pytest.raises(po.InputError, match="the problem of"):
        report.plot_predictive(both, po.Problem(other, swapped.simulator, curve(1), batched=True))


def test_a_report_draws_its_own_problem_and_refuses_other_data(tmp_path, monkeypatch):
    posterior, other, drawn = checked(decay(lambda: 1)), decay(lambda: 0.1), []
    draw = page.draw_panels

    def record(panels, bands, *rest):
        drawn.extend(bands.values())
        return draw(panels, bands, *rest)

    monkeypatch.setattr(page, "draw_panels", record)
    report.write_report(tmp_path / "report.html", posterior, other)
    np.testing.assert_allclose(drawn[0].noisy[2], curve(0.1), rtol=0.01)
    with pytest.raises(po.InputError, match="other observed data"):
        report.write_report(tmp_path / "report.html", posterior, other.observing(curve(0.1)))


def test_censored_values_have_marks_of_their_own():
    problem = decay(lambda: 1)
    problem.censoring = np.full((20, 2), np.nan)
    problem.censoring[[0, 10, 19, 5]] = [(4, np.inf), (1, 2), (-np.inf, 0.9), (-np.inf, 0.9)]
    figure = report.plot_predictive(checked(problem), problem)
    marks = {line.get_marker(): line.get_xydata() for line in figure.axes[0].lines}
    assert (marks["^"].tolist(), marks["v"].tolist()) == ([[0, 4]], [[19, 0.9]])
    assert figure.axes[0].collections[-1].get_segments()[0].tolist() == [[10, 1], [10, 2]]
    assert np.flatnonzero(np.isnan(marks["o"][:, 1])).tolist() == [0, 10, 19]
    assert figure.legends[0].texts[-1].get_text() == "censored"
