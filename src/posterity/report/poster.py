"""Several figures as one picture."""

from collections.abc import Sequence
from io import BytesIO
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.image import imread

from posterity.report import style

_DPI = 130
_TITLE_PIXELS = 50


def write_poster(path: Path, title: str, figures: Sequence[Figure]) -> None:
    """A PNG of the figures, one below the other."""
    images = []
    with style.styled():
        for figure in figures:
            figure.savefig(buffer := BytesIO(), format="png", dpi=_DPI)
            images.append(imread(BytesIO(buffer.getvalue())))
        width = max(image.shape[1] for image in images)
        top = sum(image.shape[0] for image in images)
        height = top + _TITLE_PIXELS
        poster = Figure(figsize=(width / _DPI, height / _DPI), dpi=_DPI)
        poster.suptitle(title, parse_math=False, y=1 - _TITLE_PIXELS / 2 / height, va="center")
        for image in images:
            top -= image.shape[0]
            poster.figimage(image, (width - image.shape[1]) // 2, top)
        poster.savefig(path, dpi=_DPI)
