"""The look that the plots share: narrow enough for a phone, in Okabe and Ito's colours for the colour-blind."""

import io
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from swarm.text import one_line

BLUE, SKY, GREEN, MINT, YELLOW = "#0072b2", "#56b4e9", "#009e73", "#8ad3bd", "#f0e442"
ORANGE, RED, PINK, PURPLE = "#e69f00", "#d55e00", "#cc79a7", "#7b5cb8"
INK, GREY, PALE = "#1c2330", "#667080", "#c0c7d2"
SERIES = (RED, BLUE, GREEN, ORANGE, PINK, SKY, PURPLE, "#7a4a21", YELLOW, "#003f63", MINT, "#b9a6e0")
MOST_ROWS = 48

STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # Names are untrusted, and a dollar sign would start a formula.
    "text.usetex": False,
    "font.size": 10.5,
    "figure.facecolor": "white",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e2e6ec",
    "legend.frameon": False,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), INK),
    **dict.fromkeys(("axes.edgecolor", "xtick.color", "ytick.color"), PALE),
}


def new_plot(title: str, height: float) -> Axes:
    figure = Figure(figsize=(5, height), layout="constrained")
    figure.suptitle(textwrap.fill(title, 46), x=0.01, ha="left", fontsize=11.5, fontweight="bold")
    return figure.add_subplot()


def plot_of_rows(title: str, rows: Sequence[tuple[str, str]]) -> Axes:
    """Each row has its name and a remark above it, which leaves the whole width to the data. Row 0 is at the top."""
    shown = rows[:MOST_ROWS]
    cut = f" (the first {MOST_ROWS} of {len(rows):,})" if len(rows) > MOST_ROWS else ""
    axes = new_plot(title + cut, 2 + 0.48 * len(shown))
    place: dict[str, Any] = {"transform": axes.get_yaxis_transform(), "bbox": {"color": "white", "pad": 0}}
    for row, (name, remark) in enumerate(shown):
        axes.text(0, row - 0.3, short(name, 56 - len(remark)), **place)
        axes.text(1, row - 0.3, remark, color=GREY, ha="right", size=9.5, **place)
    axes.set(yticks=[], ylim=(len(shown) - 0.5, -0.75))
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x")
    return axes


def add_legend(axes: Axes, handles: Sequence[Artist], columns: int = 2) -> None:
    axes.legend(handles=handles, loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, fontsize=9.5, borderaxespad=0)


def short(label: str, most: int) -> str:
    label, half = one_line(label), most // 2
    return label if len(label) <= most else f"{label[:half]}…{label[1 - half :]}"


def as_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        # A name in a script that the font lacks is drawn as boxes. The tables beside the plot spell it out.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(buffer, format="png", dpi=220, metadata={"Software": None})
    return buffer.getvalue()
