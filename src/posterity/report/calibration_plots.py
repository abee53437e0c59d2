"""Calibration, recovery, and local P-P plots."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from posterity.arrays import Floats
from posterity.checks import LocalCalibration, ecdf_bands
from posterity.errors import InputError
from posterity.priors import Prior
from posterity.priors.scales import to_scale
from posterity.report import style
from posterity.results import Finding, Verdict

MOST_RECOVERED = 15
_BAND = "#e6e9ed"
_NAMED = 5
_POINTS = 300


def calibrations(verdict: Verdict) -> list[Finding]:
    """The findings that hold ranks: of the posterior, an emulator or a ratio."""
    return [finding for finding in verdict.findings if "pit" in finding.values]


def _ranks_of(source: Verdict | Finding) -> dict[str, Any]:
    """Those of the posterior itself, or else of the first emulator or ratio."""
    found = calibrations(source if isinstance(source, Verdict) else Verdict((source,)))
    if not found:
        raise InputError("this verdict holds no calibration to plot")
    return next((each for each in found if each.basis == "cases"), found[0]).values


def plot_calibration(verdict: Verdict | Finding) -> Figure:
    """The ranks' CDFs less the uniform one, and the coverage of joint regions likewise.

    A right posterior keeps all its curves within the grey band 99 times in 100.
    """
    values = _ranks_of(verdict)
    with style.styled():
        figure, (marginal, joint) = style.grid(2, 2, size=(4.8, 2.7), left=0.7, bottom=0.5)
        _draw_differences(marginal, values["pit"], values["names"])
        marginal.set(title="Rank of each true value", xlabel="rank", ylabel="CDF − rank")
        _draw_differences(joint, np.column_stack(list(values["joint"].values())), values["joint"])
        joint.set(title="Joint regions", xlabel="credible level", ylabel="coverage − level")
    return figure


def _draw_differences(axes: Axes, ranks: Floats, names: Any) -> None:
    levels, names = np.r_[0, ecdf_bands.LEVELS, 1], list(names)
    low, high = ecdf_bands.simultaneous_band(len(ranks), 0.01 / len(names))
    curves = np.vstack([low, high, ecdf_bands.ecdf(ranks).T]) - ecdf_bands.LEVELS
    curves = np.pad(curves, ((0, 0), (1, 1)))
    axes.fill_between(levels, curves[0], curves[1], color=_BAND, lw=0)
    worst = np.argsort(-np.abs(curves[2:]).max(axis=1))
    others = [np.column_stack([levels, curves[2 + i]]) for i in worst[_NAMED:]]
    axes.add_collection(LineCollection(others, colors=style.PRIOR, lw=0.6))
    named = sorted(worst[:_NAMED])
    lines = [axes.plot(levels, curves[2 + i], lw=1.2)[0] for i in named]
    labels = [style.plain(names[i], 18) for i in named]
    axes.legend(lines, labels, ncols=3, fontsize=7, loc="upper center", handlelength=1)
    reach = max(np.abs(curves).max(), 0.1)
    axes.set(xlim=(0, 1), ylim=(-1.1 * reach, 1.6 * reach))


def plot_recovery(verdict: Verdict | Finding, prior: Prior | None = None) -> Figure:
    """The posterior median against the truth, over the test cases, for the first 15 parameters.

    With the `prior`, each parameter is on its own scale.
    """
    values = _ranks_of(verdict)
    names = values["names"][:MOST_RECOVERED]
    scales = {} if prior is None else dict(zip(prior.names, prior.scales, strict=True))
    with style.styled():
        figure, axes = style.grid(len(names), size=(2.1, 1.95))
        for i, (panel, name) in enumerate(zip(axes, names, strict=True)):
            scale = scales.get(name, "lin")
            truth = to_scale(values["truth"][:_POINTS, i], scale)
            median = to_scale(values["quantiles"][:_POINTS, i, 1], scale)
            ends = np.quantile(truth, [0.002, 0.998])
            panel.plot(ends, ends, color=style.PRIOR, lw=0.8)
            panel.plot(truth, median, ".", ms=2.5, mew=0, alpha=0.5, color=style.POSTERIOR)
            facts = f"r {values['recovery'][i]:.2f}, contraction {values['contraction'][i]:.2f}"
            panel.set_title(style.scale_label(name, scale))
            panel.set_xlabel(facts.replace("-", "−"), size=7.5)
        figure.text(0.01, 0.99, "Posterior median (up) against the truth (across)", va="top")
    return figure


def plot_local(local: LocalCalibration, x: ArrayLike) -> Figure:
    """A local P-P plot for each of the datasets `x`, titled with what is wrong there.

    For PIT values, a curve above the diagonal means too high, and an S from below to above too
    wide. The grey band holds 95% of the curves of a right estimate, point by point.
    """
    curves, (low, high), words = local.curves(x), local.bands(x), local.diagnose(x)
    rows = np.reshape(x, (len(curves), -1))
    with style.styled():
        figure, axes = style.grid(len(curves), size=(2.3, 2.3))
        for i, panel in enumerate(axes):
            panel.fill_between(local.alphas, low[i], high[i], color=_BAND, lw=0)
            panel.plot([0, 1], [0, 1], color=style.PRIOR, lw=0.8)
            colour = style.ALERT if words[i].startswith("too") else style.POSTERIOR
            panel.plot(local.alphas, curves[i], color=colour)
            at = ", ".join(f"{value:.3g}" for value in rows[i][:4])
            where = f"x = ({at})" if rows.shape[1] <= 4 else f"dataset {i + 1}"
            panel.set(xlim=(0, 1), ylim=(0, 1), title=words[i], xlabel=f"α, at {where}")
        axes[0].set_ylabel("r(α; x)")
    return figure
