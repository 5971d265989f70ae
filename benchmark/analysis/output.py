"""Where a report's parts go, what they are called, and the look that they share."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from benchmark.analysis.comparison import Comparison
from benchmark.analysis.markup import image
from benchmark.analysis.plotting import add_title, save_figure

PAPER_NAMES = {
    "normalised_curves": "figure1",
    "test_curves": "figure5",
    "train_curves": "figure6",
    "returns": "table1",
}
MARKERS = "osv^D<>PX*hpd"
MARKERS_ON_A_LINE = 5
AGENT_LINES = ("-", "--", ":", "-.")
MOST_WITHOUT_MARKERS = 4  # methods


@dataclass
class Output:
    folder: Path
    titles: bool = True
    paper: bool = False
    """whether the files are named for the paper's figures and table"""

    def path(self, name: str) -> Path:
        """Without a suffix."""
        if self.paper:
            name = PAPER_NAMES.get(name, name)
        return self.folder / name

    def save(self, figure: Figure, name: str, title: str, comparison: Comparison, protocol: str = "") -> str:
        """Writes a PNG and a PDF, and returns the Markdown that shows it."""
        lines = [title, protocol or comparison.protocol]
        if comparison.warnings:
            lines.append("See the warnings in report.md")
        if self.titles:
            add_title(figure, *lines)
        save_figure(figure, self.path(name))
        return image(self.path(name).name, title)


def line_style(comparison: Comparison, method: str, agent: int = 1, points: int | None = None) -> dict[str, Any]:
    """A colour for each method, and a kind of line for each agent. Where methods are many, each also has a marker.

    The line has `points` points, or else one for each bin.
    """
    style: dict[str, Any] = {
        "color": comparison.colours[method],
        "linestyle": AGENT_LINES[(agent - 1) % len(AGENT_LINES)],
        "linewidth": 1.4,
    }
    colours_repeat = len(set(comparison.colours.values())) < len(comparison.methods)
    if len(comparison.methods) > MOST_WITHOUT_MARKERS or colours_repeat:
        place = comparison.methods.index(method)
        spacing = math.ceil((points or len(comparison.edges) - 1) / MARKERS_ON_A_LINE)
        start = spacing * place // len(comparison.methods)  # so that markers do not hide each other
        style |= {"marker": MARKERS[place % len(MARKERS)], "markersize": 4, "markevery": (start, spacing)}
    return style
