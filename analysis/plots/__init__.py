"""The five plots. They are built without pyplot, so they need no display and leave no state behind."""

import io
import warnings

import matplotlib
from matplotlib.figure import Figure

from analysis.plots import arms, load
from analysis.plots.style import STYLE, add_notice
from analysis.study import Study
from analysis.tally import OUTCOMES

DESCRIPTIONS = {
    "rates": "The failure rate of each arm, with its interval and its runs",
    "effects": "Forest plot of the differences from the baseline",
    "causes": "The causes of failure in each arm",
    "concurrency": "The failure rate against concurrency",
    "timeline": "A timeline of each agent's attempts in one run",
}


def draw(name: str, study: Study, outcome_name: str) -> Figure | None:
    """None if the study has no data for it, as a single run has none for effects."""
    outcome, comparison = OUTCOMES[outcome_name], study.comparisons[outcome_name]
    plots = {
        "rates": lambda: arms.rates(study, outcome, comparison),
        "effects": lambda: arms.effects(outcome, comparison),
        "causes": lambda: arms.causes(study),
        "concurrency": lambda: load.concurrency(study, outcome, comparison),
        "timeline": lambda: load.timeline(study),
    }
    with matplotlib.rc_context(STYLE):
        figure: Figure | None = plots[name]()
        if figure and study.scripted:
            add_notice(figure)
    return figure


def as_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        # A name in a script that the font lacks is drawn as boxes. The tables beside the plot spell it out.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(buffer, format="png", dpi=160, metadata={"Software": None})
    return buffer.getvalue()
