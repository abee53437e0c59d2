"""The look that all plots share. Figures are built without pyplot, and leave no state behind."""

import io
import math
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

POSTERIOR, PRIOR, DATA, ALERT = "#1f6fb2", "#9aa3ad", "#1c2430", "#c8401f"
PALETTE = (POSTERIOR, "#e08a1e", "#2f9469", "#a857a8", ALERT, "#56b4e9", "#7a6a3a", "#5f6b7a")
"""For several posteriors or conditions in one panel."""

PAGE_WIDTH = 10.4
"""In inches: what the report shows without shrinking."""
PRINT_WIDTH = 7.2
"""In inches: two columns of a journal."""
SCALE_PREFIXES = {"lin": "", "log": "ln ", "log10": "log₁₀ "}
COMPACT_LEGEND: dict[str, Any] = {
    "borderpad": 0,
    "borderaxespad": 0.3,
    "columnspacing": 1.0,
    "handlelength": 1.4,
    "handletextpad": 0.4,
    "labelspacing": 0.2,
}

_LONGEST_LABEL = 34
_PRINT_DPI, _SCREEN_DPI, _MOST_PIXELS = 300, 100, 30e6
_SETTINGS = {
    "font.size": 8.5,
    "axes.titlesize": 9,
    "axes.titley": 1.0,
    "axes.titlepad": 4,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#6b7480",
    "axes.linewidth": 0.7,
    "axes.formatter.limits": (-4, 6),
    "axes.formatter.useoffset": False,
    "axes.prop_cycle": cycler(color=PALETTE),
    "xtick.labelsize": 7.5,
    "ytick.labelsize": 7.5,
    "xtick.color": "#4a535e",
    "ytick.color": "#4a535e",
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "pdf.fonttype": 42,  # Journals refuse the default, Type 3.
    "svg.fonttype": "none",
    "svg.hashsalt": "posterity",
    "text.usetex": False,
}


def styled() -> AbstractContextManager[None]:
    """Build and save figures inside this block."""
    return matplotlib.rc_context(_SETTINGS)  # type: ignore[arg-type]


class StyledFigure(Figure):
    """A figure that keeps the style when it is saved later, and shows itself in a notebook."""

    saved_dpi = _PRINT_DPI

    def savefig(self, *arguments: Any, **options: Any) -> None:
        """As Matplotlib's, but by default at a resolution for print."""
        fitting = math.sqrt(_MOST_PIXELS / self.get_size_inches().prod())
        options.setdefault("dpi", min(self.saved_dpi, max(round(fitting), _SCREEN_DPI)))
        with styled(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from font")
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=100)
        return buffer.getvalue()


def for_screen(figure: Figure) -> Figure:
    """The figure as a quick look, which is saved at a lower resolution."""
    if isinstance(figure, StyledFigure):
        figure.saved_dpi = _SCREEN_DPI
    return figure


def grid(
    panels: int,
    columns: int | None = None,
    size: tuple[float, float] = (2.4, 1.8),
    left: float = 0.55,
    bottom: float = 0.42,
) -> tuple[Figure, list[Axes]]:
    """A figure of `panels` axes, each `size` inches with its labels, under a line for a legend.

    The margins are fixed, as Matplotlib's automatic layout would double the time to draw.
    """
    columns = columns or balanced_columns(panels)
    rows, (width, height) = math.ceil(panels / columns), size
    total = (columns * width, rows * height + 0.3)
    figure = StyledFigure(figsize=total)
    right, top = 0.12, 0.26
    axes = []
    for index in range(panels):
        row, column = divmod(index, columns)
        corner = (
            (column * width + left) / total[0],
            ((rows - 1 - row) * height + bottom) / total[1],
        )
        extent = ((width - left - right) / total[0], (height - bottom - top) / total[1])
        axes.append(figure.add_axes((*corner, *extent)))
        axes[-1].locator_params(nbins=4)
    return figure, axes


def area(index: int) -> dict[str, Any]:
    """How the posterior of this index is drawn: the first filled, and others as outlines on it."""
    opacity, width = (0, 1.2) if index else (0.35, 0.8)
    return {"facecolor": (PALETTE[index], opacity), "edgecolor": PALETTE[index], "lw": width}


def legend(
    figure: Figure, handles: Sequence[Any], labels: Sequence[str], size: float = 8.5
) -> None:
    """One line of legend at the top left, or two if the figure is narrow."""
    needed = sum(len(label) + 6 for label in labels) * size * 0.0075
    columns = len(labels) if needed < figure.get_figwidth() else math.ceil(len(labels) / 2)
    figure.legend(
        handles, labels, loc="upper left", ncols=columns, fontsize=size, borderaxespad=0.2
    )


def balanced_columns(panels: int, most: int = 5) -> int:
    """Columns that leave the last row nearly full."""
    return math.ceil(panels / math.ceil(panels / most))


def plain(text: str, longest: int = _LONGEST_LABEL) -> str:
    """A user's name as a label: one short line, in which no dollar sign starts a formula."""
    text = " ".join("".join(c if c.isprintable() else " " for c in str(text)).split())
    if len(text) > longest:
        text = f"{text[: longest // 2]}…{text[-(longest // 2 - 1) :]}"
    return text.replace("$", r"\$")


def scale_label(name: str, scale: str) -> str:
    """The label of a parameter on its scale."""
    return SCALE_PREFIXES[scale] + plain(name)
