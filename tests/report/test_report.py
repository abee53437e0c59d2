import base64
import json
import os
import re
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from xml.etree import ElementTree

import numpy as np
import pytest
from closed_forms import GaussianPosterior, gaussian_pairs, gaussian_problem

import posterity as po
from posterity import report
from posterity.report.predictive_plots import panels_of
from posterity.results import Conditioned, Pool
from posterity.simulation import Layout

ODD_NAMES = ("<script>alert(1)</script>", "$\\frac{a$ & 速度\x07")


def checked(problem, conditional=None):
    conditional = conditional or GaussianPosterior()
    verdict = po.check(conditional, problem, simulations=400, workers=1)
    distribution = Conditioned(conditional, problem.x_observed)
    prior, run = problem.prior, {"seed": 7, "options": {"method": "auto"}}
    return po.Posterior(distribution, prior.names, prior, problem.observed, verdict, "npe", run=run)


def pictures(page):
    found = re.findall(r'src="data:image/svg\+xml;base64,([^"]+)"', page)
    return [ElementTree.fromstring(base64.b64decode(each)) for each in found]


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    prior = po.Prior({name: po.priors.Normal(0, 1) for name in ODD_NAMES})
    simulate = gaussian_problem().simulator
    problem = po.Problem(prior, simulate, [0.5, -1], batched=True, data_names=ODD_NAMES)
    path = tmp_path_factory.mktemp("report") / "report.html"
    report.write_report(path, checked(problem, GaussianPosterior(shift=1)), problem, title="a<b>")
    return path


def test_control_characters_in_names_are_spelt_out(page):
    text = page.read_text(encoding="utf-8")
    assert "\x07" not in text and "速度\\x07" in text


def test_the_verdict_comes_first_and_the_way_to_repeat_last(page):
    text = page.read_text(encoding="utf-8")
    headings = [re.sub("<.*?>", "", each) for each in re.findall("<h2>(.*?)</h2>", text)]
    assert headings == [
        "failed The computation did not pass its checks. Do not use this posterior.",
        "Summary",
        "Marginals",
        "Pairs",
        "Fit to the data",
        "Residuals",
        "Calibration",
        "Repeat this run",
    ]
    assert "method=&#39;auto&#39;, seed=7" in text


def test_names_stay_text(page):
    text = page.read_text(encoding="utf-8")
    assert "<script" not in text
    assert "a&lt;b&gt;" in text
    assert "&lt;script&gt;alert(1)&lt;/script&gt; is too high" in text
    marginals = "".join(pictures(text)[0].itertext())
    assert ODD_NAMES[0] in marginals
    assert "$\\frac{a$ & 速度" in marginals


FRAME = """<link rel="icon" href="data:,"><iframe src="report.html" onload="
  const images = [...this.contentDocument.images];
  document.title = images.filter(i => i.naturalWidth > 0).length + ' of ' + images.length">
</iframe>"""


def test_chromium_shows_it_without_an_error_or_a_request(page, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser is None:
        pytest.skip("chromium is not on PATH")
    (page.parent / "frame.html").write_text(FRAME)
    handler = partial(SimpleHTTPRequestHandler, directory=page.parent)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync enable-logging=stderr dump-dom"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        origin = f"http://127.0.0.1:{server.server_port}"
        command = [
            browser,
            *(f"--{flag}" for flag in flags.split()),
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            f"--user-data-dir={tmp_path / 'profile'}",
            f"--log-net-log={tmp_path / 'net.json'}",
            f"{origin}/frame.html",
        ]
        try:
            result = subprocess.run(command, capture_output=True, text=True, timeout=240)
        finally:
            server.shutdown()
    assert "<title>6 of 6</title>" in result.stdout
    assert "CONSOLE" not in result.stderr
    events = [
        each.get("params", {}) for each in json.loads((tmp_path / "net.json").read_text())["events"]
    ]
    assert {each["url"] for each in events if each.get("initiator") == origin} == {
        f"{origin}/report.html"
    }


def test_a_marginal_is_a_density_on_the_parameter_scale():
    prior = po.Prior({"k": po.priors.LogUniform(1e-2, 1e2, parameter_scale="log10")})
    posterior = po.Posterior(Pool(prior.sample(4000)), prior.names, prior)
    (axes,) = report.plot_marginals(posterior).axes
    outline = axes.patches[0].get_xy()
    assert axes.get_title() == "log₁₀ k"
    assert (outline[:, 0].min(), outline[:, 0].max()) == pytest.approx((-2, 2))
    assert np.trapezoid(outline[:-1, 1], outline[:-1, 0]) == pytest.approx(1)
    assert axes.lines[0].get_ydata().max() == pytest.approx(0.25)


def test_one_name_is_one_parameter_and_bad_arguments_are_named():
    prior = po.Prior({name: po.priors.Normal(0, 1) for name in ("a", "b", "ab")})
    posterior = po.Posterior(Pool(prior.sample(4000)), prior.names, prior)
    assert [axes.get_title() for axes in report.plot_marginals(posterior, "ab").axes] == ["ab"]
    for call, message in [
        (partial(report.plot_pairs, posterior, []), "parameters is empty"),
        (partial(report.plot_marginals, posterior, columns=-1), "columns must be"),
        (partial(report.plot_marginals, {"draws": prior.sample(9)}), "give a Posterior"),
    ]:
        with pytest.raises(po.InputError, match=message):
            call()


def test_several_posteriors_are_drawn_over_each_other():
    problem = gaussian_problem()
    both = {"right": checked(problem), "wide": checked(problem, GaussianPosterior(width=2))}
    for figure in (
        report.plot_marginals(both, truth={"a": 0.1}),
        report.plot_pairs(both, ["b", "a"], truth={"a": 0.1, "b": 0}),
        report.plot_predictive(both, problem),
    ):
        assert [text.get_text() for text in figure.legends[0].texts][:2] == ["right", "wide"]
        assert figure._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(po.InputError, match="no parameter is named 'z'"):
        report.plot_pairs(both, ["a", "z"])


def test_predictive_bands_match_the_closed_form():
    problem = gaussian_problem(np.linspace(-2, 2, 3))
    (axes,) = report.plot_predictive(checked(problem), problem, simulations=20_000).axes
    ends = [path.vertices[:2, 1] for path in axes.collections[0].get_paths()]
    expected = problem.observed[:, None] / 2 + 1.96 * 1.5**0.5 * np.array([-1, 1])
    np.testing.assert_allclose(ends, expected, atol=0.08)
    np.testing.assert_array_equal(axes.lines[0].get_ydata(), problem.observed)


def wide_problem(parameters, conditions):
    rows = [("course", f"c{i}", t) for i in range(conditions) for t in (0, 1, 2, 2, np.inf)]
    rows += [("dose", f"dose_{i}", 5.0) for i in range(conditions)]
    prior = po.Prior({f"p{i}": po.priors.Normal(0, 1) for i in range(parameters)})

    def simulate(theta, rng):
        return theta[:, :1] + rng.standard_normal((len(theta), len(rows)))

    problem = po.Problem(prior, simulate, np.zeros(len(rows)), batched=True)
    problem.layout = Layout(*zip(*rows, strict=True))
    return problem


@pytest.mark.parametrize("conditions", [1, 7, 100])
def test_every_measurement_is_in_one_uncrowded_panel(conditions):
    problem = wide_problem(1, conditions)
    panels = panels_of(problem)
    columns = np.concatenate([series.columns for panel in panels for series in panel.series])
    assert sorted(columns) == list(range(problem.observed.size))
    assert all(len(panel.series) <= 4 and len(panel.categories) <= 16 for panel in panels)


@pytest.mark.slow
def test_a_hundred_parameters_and_conditions(tmp_path):
    problem = wide_problem(100, 100)
    draws = Pool(problem.prior.sample(4000))
    posterior = po.Posterior(draws, problem.prior.names, problem.prior, method="exact")
    verdict = po.check(posterior, problem, workers=1)
    posterior = po.Posterior(draws, problem.prior.names, problem.prior, verdict=verdict)
    report.write_report(tmp_path / "report.html", posterior, problem)
    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    words = {word for each in pictures(text) for word in each.itertext()}
    assert {"p0", "p99", "c0", "c99"} <= words
    assert max(map(int, re.findall(r'width="(\d+)"', text))) <= 1060
    assert len(text) < 3e6


@pytest.mark.parametrize(
    "observed, options",
    [
        (np.ones((30, 2)), {"replicates": True}),
        (np.ones(2), {"summary": lambda x: x * [1, 1e6]}),
        ([np.nan, 1.0], {}),
    ],
)
def test_other_shapes_of_data_are_drawn(observed, options):
    problem = gaussian_problem(observed, **options)
    posterior = po.Posterior(Pool(problem.prior.sample(500)), problem.prior.names)
    (axes,) = report.plot_predictive(posterior, problem).axes
    assert np.isfinite(axes.lines[0].get_ydata()).sum() == np.isfinite(observed).sum()


def test_a_posterior_without_prior_checks_or_spread_has_a_report(tmp_path):
    report.write_report(
        tmp_path / "r.html", po.Posterior(Pool(np.full((4000, 2), 3.0)), ("a", "b"))
    )
    text = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "has not been checked" in text
    assert len(pictures(text)) == 2


def test_local_plots_say_what_is_wrong():
    theta, x = gaussian_pairs(1000)
    pit = po.checks.pit_values(GaussianPosterior(shift=0.8), theta, x)[:, 0]
    (axes,) = report.plot_local(po.checks.local_calibration(pit, x), [0, 0]).axes
    assert axes.get_title() == "too high"
    assert (axes.lines[1].get_ydata() > axes.lines[1].get_xdata()).all()
