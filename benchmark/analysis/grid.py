"""IQM against a flag's value, for the methods of a sweep's --grid."""

import re
from collections import defaultdict

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from benchmark.analysis.comparison import Comparison
from benchmark.analysis.methods import method_order
from benchmark.analysis.plotting import add_legend
from benchmark.analysis.score_figures import Entry

Lines = dict[str, dict[str, str]]  # for each line's label, the method at each value of the flag


def find_grids(comparison: Comparison) -> dict[str, Lines]:
    """The lines for each flag, from names such as `dualadv alpha=3`. A line never joins different test tasks."""
    if comparison.tasks_differ("test"):
        return {}

    grids: dict[str, Lines] = defaultdict(lambda: defaultdict(dict))
    for method, name in comparison.names.items():
        if " [" in name:  # the report made this name, for runs whose settings differ
            continue
        for match in re.finditer(r" ([\w-]+)=(\S+)", name):
            flag, value = match.groups()
            label = name[: match.start()] + name[match.end() :]
            grids[flag][label][value] = method
    return {flag: lines for flag, lines in grids.items() if max(map(len, lines.values())) > 1}


def draw_grid(ax: Axes, lines: Lines, entries: dict[str, Entry]) -> None:
    """A method that lacks the flag is a level line."""
    values = sorted({value for line in lines.values() for value in line}, key=lambda value: method_order(f"={value}"))
    ax.set_xticks(range(len(values)), values)
    for label, line in lines.items():
        places = [place for place, value in enumerate(values) if value in line]
        points = [entries[line[values[place]]] for place in places]
        middle, low, high = np.array([point.estimates["IQM"].array() for point in points]).T
        ax.plot(places, middle, "o-", color=points[0].style["color"], label=label)
        ax.vlines(places, low, high, color=points[0].style["color"])

    on_a_line = {method for line in lines.values() for method in line.values()}
    for method, entry in entries.items():
        value = entry.estimates["IQM"].value
        if method not in on_a_line and value is not None:
            ax.axhline(value, color=entry.style["color"], linestyle=":", label=entry.label)


def grid_figure(comparison: Comparison, by_split: dict[str, list[Entry]]) -> Figure:
    """A row of panels for each flag."""
    grids = find_grids(comparison)
    figure = Figure(figsize=(10, 0.6 + 3.4 * len(grids)), layout="constrained")
    keys: dict[str, Line2D] = {}
    for (flag, lines), axes in zip(grids.items(), figure.subplots(len(grids), 2, squeeze=False)):
        for (split, entries), ax in zip(by_split.items(), axes):
            draw_grid(ax, lines, dict(zip(comparison.methods, entries)))
            ax.set(xlabel=flag, ylabel=f"IQM, {split}")
            keys |= {str(line.get_label()): line for line in ax.lines}
    add_legend(figure, keys)
    return figure
