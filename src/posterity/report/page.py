"""report.html: one file, with no script and nothing to fetch."""

import base64
import io
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from posterity.archive import replacing
from posterity.arrays import generator
from posterity.checks import DETERMINED, contraction, identifiability_words, is_for_data_of
from posterity.errors import InputError
from posterity.priors import Prior
from posterity.report import calibration_plots, posterior_plots, predictive_plots, style
from posterity.report.data_marks import DataMarks
from posterity.report.panel_drawing import draw_panels
from posterity.report.population_plots import USUAL_GROUPS, plot_group_fits, plot_groups, plot_vpc
from posterity.report.predictive_bands import checked_bands, fit_bands, has_curves, was_checked_on
from posterity.report.residual_plots import draw_residuals
from posterity.report.training_plots import has_training, plot_training
from posterity.results import DRAWS, Posterior, Verdict
from posterity.results.distributions import sample_up_to
from posterity.simulation import Problem
from posterity.text import printable
from posterity.version import VERSION

_MOST_MARGINALS = 300
_MOST_PANELS = 160
_PANELS_PER_FIGURE = 20
_WORST_FIRST = ("failed", "doubtful", "passed", "note")
_WARNINGS = {
    "passed": "",
    "doubtful": "Do not rely on this posterior yet.",
    "failed": "Do not use this posterior.",
}


@dataclass(frozen=True)
class _Picture:
    source: str
    width: int
    height: int

    @classmethod
    def of(cls, figure: Figure) -> "_Picture":
        """As SVG inside an image element, where text stays text and nothing can run."""
        buffer = io.BytesIO()
        figure.savefig(buffer, format="svg", dpi=150, metadata={"Date": None})
        source = "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
        return cls(source, *(round(100 * side) for side in figure.get_size_inches()))


@dataclass(frozen=True)
class _PageSection:
    title: str
    caption: str
    pictures: list[_Picture]


def write_report(
    path: str | Path,
    posterior: Posterior,
    problem: Problem | None = None,
    *,
    title: str | None = None,
    command: str | None = None,
) -> None:
    """Write the verdict, the summary and the plots as one page that opens offline.

    With the `problem` it shows the fit to the data, as `plot_predictive` does. The problem must
    have the data that the verdict is about. `command` is the shell command that repeats the run.
    """
    if problem is not None and not is_for_data_of(posterior, problem):
        raise InputError(
            "the posterior is for other observed data than the problem's; plot_predictive draws it "
            "over another experiment"
        )
    sections = [
        *_parameter_sections(replace(posterior.population, problem=problem or posterior.problem)),
        *_population_sections(posterior, problem),
        *([] if problem is None or problem.groups else _predictive_sections(posterior, problem)),
        *_calibration_sections(posterior.verdict, posterior.prior, posterior.scope.kind != "prior"),
        *_training_sections(posterior),
    ]
    _render(
        path,
        posterior.verdict,
        title=title or "Posterior report",
        facts=_facts(posterior),
        rows=_summary_rows(posterior.population),
        groups=_group_rows(posterior),
        sections=sections,
        command=command or _python_call(posterior),
    )


def write_verdict(
    path: str | Path, verdict: Verdict, prior: Prior | None = None, *, title: str = "Checks"
) -> None:
    """The page for a verdict alone, such as that on an estimator or on another tool's draws."""
    sections = _calibration_sections(verdict, prior)
    _render(path, verdict, title=title, facts=[], rows=[], groups=[], sections=sections, command="")


def _render(path: str | Path, verdict: Verdict, **content: Any) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("posterity.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if isinstance(value, str) else value,
    )
    page = environment.get_template("report.html.jinja").render(
        status=verdict.status,
        headline=f"{verdict.headline} {_WARNINGS[verdict.status]}".strip(),
        findings=sorted(verdict.findings, key=lambda each: _WORST_FIRST.index(each.status)),
        version=VERSION,
        **content,
    )
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8")


def _facts(posterior: Posterior) -> list[tuple[str, str]]:
    facts = [("Method", posterior.method), ("Parameters", str(len(posterior.names)))]
    if posterior.observed is not None:
        facts.append(("Data values", f"{np.count_nonzero(~np.isnan(posterior.observed)):,}"))
    counts = posterior.run.get("counts", {})
    kinds = ("simulations", "likelihoods", "check_simulations")
    facts += [(k.replace("_", " ").capitalize(), f"{counts[k]:,}") for k in kinds if counts.get(k)]
    if posterior.log_evidence is not None:
        error = f" ± {posterior.log_evidence_error:.3f}" if posterior.log_evidence_error else ""
        facts.append(("Log evidence", f"{posterior.log_evidence:.3f}{error}".replace("-", "−")))
    if seconds := posterior.run.get("timings", {}).get("fit"):
        facts.append(("Time to fit", f"{seconds:,.1f} s"))
    return facts


def _python_call(posterior: Posterior) -> str:
    if "options" not in posterior.run or "correction" in posterior.run:
        return ""
    options = posterior.run["options"] | {"seed": posterior.run["seed"]}
    given = ", ".join(f"{name}={value!r}" for name, value in options.items())
    return f"posterity.infer(problem, {given})"


def _summary_rows(posterior: Posterior) -> list[dict[str, Any]]:
    seed, prior = posterior.run.get("seed", 0), posterior.prior
    columns = ["median", "2.5%", "97.5%", "mean", "sd"]
    scaled = posterior.summary(seed=seed, scale="parameter")
    summary, own = posterior.summary(seed=seed)[columns].to_numpy(), scaled[columns].to_numpy()
    contractions = np.full(len(summary), np.nan)
    words = [""] * len(summary)
    if prior is not None and posterior.verdict.is_computation_sound:
        theta, rng = sample_up_to(posterior.distribution, DRAWS, seed), generator(seed, "report")
        contractions = contraction(theta, prior, rng)
        words = identifiability_words(theta, prior, rng)
    return [
        {
            "name": name,
            "numbers": [*_to_enough_digits(numbers)[:3], scale, *_to_enough_digits(on_scale)[3:]],
            "contraction": None if np.isnan(share) else max(float(share), 0),
            "remarks": _remarks(posterior.verdict, name, word),
        }
        for name, numbers, on_scale, scale, share, word in zip(
            posterior.names, summary, own, scaled["scale"], contractions, words, strict=True
        )
    ]


def _group_rows(posterior: Posterior) -> list[dict[str, Any]]:
    if posterior.prior is None or posterior.prior.hierarchy is None:
        return []
    table = posterior.group_summary(seed=posterior.run.get("seed", 0))
    numbers = table[["median", "2.5%", "97.5%", "sd"]].to_numpy()
    return [
        {"group": group, "name": name, "numbers": _to_enough_digits(own)[:3], "shrinkage": share}
        for (group, name), own, share in zip(table.index, numbers, table["shrinkage"], strict=True)
    ]


def _remarks(verdict: Verdict, name: str, identifiability: str) -> str:
    """What the data do not determine is for the verdict to say, since it knows what was tested."""
    notes = [f for f in verdict.findings if "kind" in f.values and name in f.values["names"]]
    kinds = [each.values["kind"].replace("uninformed", "not informed") for each in notes]
    is_said = "not informed" in kinds or any(each.check == "identifiability" for each in notes)
    return "; ".join([DETERMINED] * (identifiability == DETERMINED and not is_said) + kinds)


def _to_enough_digits(numbers: np.ndarray) -> list[str]:
    """Three figures, or as many as tell the interval's ends apart."""
    median, low, high, *_, sd = numbers
    extra = np.log10(abs(median) / (high - low)) + 0.7 if high > low and median else 0
    digits = 3 + int(np.clip(np.nan_to_num(extra), 0, 12))
    return [*(_rounded(value, digits) for value in numbers[:-1]), _rounded(sd, 2)]


def _rounded(value: float, digits: int) -> str:
    text = f"{value:#.{digits}g}".rstrip(".")
    if "e+" in text and abs(value) < 1e6:
        text = f"{float(text):,.0f}"
    return text.replace("e+0", "e").replace("e-0", "e-").replace("-", "−")


def _parameter_sections(posterior: Posterior) -> list[_PageSection]:
    names = posterior.names[:_MOST_MARGINALS]
    caption = (
        "Each posterior over its prior, on the parameter's own scale. The strip above a panel is "
        "the range of the prior, with the posterior's 95% interval marked in it."
    )
    if len(names) < len(posterior.names):
        caption += f" These are the first {len(names)} parameters."
    marginals = posterior_plots.plot_marginals(posterior, names)
    sections = [_PageSection("Marginals", caption, [_Picture.of(marginals)])]
    if len(names) > 1:
        caption = "Draws from the posterior."
        if posterior.verdict.is_computation_sound:
            caption += " A ridge means that the data fix only a combination."
        if len(names) > posterior_plots.MOST_PAIRED:
            caption += " These are the parameters of the most strongly correlated pairs."
        pairs = posterior_plots.plot_pairs(posterior)
        sections.append(_PageSection("Pairs", caption, [_Picture.of(pairs)]))
    return sections


def _population_sections(posterior: Posterior, problem: Problem | None) -> list[_PageSection]:
    if posterior.prior is None or posterior.prior.hierarchy is None:
        return []
    shown = [("The groups' values", "The table below has the numbers.", plot_groups(posterior))]
    if problem is not None and problem.groups is not None and problem.simulator is not None:
        fits = (
            "Each group's data with its own fit, and with that of a typical group under the same "
            f"design. At most {USUAL_GROUPS} groups are shown; plot_group_fits draws any."
        )
        vpc = (
            "The whole study is simulated again and again with new groups. Each line of the data "
            "should mostly lie in its band."
        )
        residuals = draw_residuals(fit_bands(posterior, problem), problem)
        shown += [
            ("Individual and population fits", fits, plot_group_fits(posterior, problem)),
            ("Visual predictive check", vpc, plot_vpc(posterior, problem)),
            ("Residuals", "Of the individual fits. They should show no trend.", residuals),
        ]
    return [_PageSection(title, text, [_Picture.of(figure)]) for title, text, figure in shown]


def _predictive_sections(posterior: Posterior, problem: Problem) -> list[_PageSection]:
    title = "Fit to the data"
    is_unsimulated = was_checked_on(posterior, problem) and checked_bands(posterior) is None
    if (is_unsimulated and not has_curves(problem)) or problem.simulator is None:
        return [
            _PageSection(title, "The checks ran no simulations from the posterior to show.", [])
        ]
    panels = predictive_plots.panels_of(problem)
    caption = "The data over simulations from the posterior, measurement noise included."
    if has_curves(problem):
        caption = "The dark band is the model's, and the pale one adds the measurement noise."
    if len(panels) > _MOST_PANELS:
        caption += (
            f" These are the first {_MOST_PANELS} of {len(panels):,} panels; "
            "posterity plot draws them all."
        )
        panels = panels[:_MOST_PANELS]
    fit = fit_bands(posterior, problem, predictive_plots.series_in(panels))
    pages = [panels[i : i + _PANELS_PER_FIGURE] for i in range(0, len(panels), _PANELS_PER_FIGURE)]
    columns = 4 if len(pages) > 1 else style.balanced_columns(len(panels), 4)
    figures = (draw_panels(page, {"": fit}, DataMarks.of(problem), columns) for page in pages)
    of_residuals = "About 19 in 20 should lie in the pale band, and they should show no trend."
    return [
        _PageSection(title, caption, [_Picture.of(figure) for figure in figures]),
        _PageSection("Residuals", of_residuals, [_Picture.of(draw_residuals(fit, problem))]),
    ]


def _training_sections(posterior: Posterior) -> list[_PageSection]:
    if not has_training(posterior):
        return []
    caption = (
        "The loss on simulations that training did not see; lower is better, and only differences "
        "matter. A curve that still falls at its end asks for more steps or time. One that turns "
        "upwards early asks for more simulations."
    )
    return [_PageSection("Training", caption, [_Picture.of(plot_training(posterior))])]


def _calibration_sections(
    verdict: Verdict, prior: Prior | None, is_local: bool = False
) -> list[_PageSection]:
    sections = []
    for finding in calibration_plots.calibrations(verdict):
        figures = [calibration_plots.plot_calibration(finding)]
        caption = (
            f"Over {finding.values['cases']:,} test cases whose truth is known. A right answer "
            "keeps all curves inside the grey band 99 times in 100. For a parameter, a hump means "
            "too high, a dip too low, a dip then a hump too wide, and the reverse too narrow. A "
            "curve may leave the band and still pass, if the error is small."
        )
        title = f"Calibration ({finding.check})"
        if finding.basis == "cases":
            title = "Calibration"
            if is_local:
                caption += (
                    " The truths come from a region around the posterior, so contraction is "
                    "measured against that region here, and not against the prior."
                )
            figures.append(calibration_plots.plot_recovery(finding, prior))
        sections.append(_PageSection(title, caption, [_Picture.of(figure) for figure in figures]))
    return sections
