"""The look that all of the project's figures share."""

import math
import re
import textwrap
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from benchmark.analysis.markup import MATHS, escaped

matplotlib.rcParams.update({"axes.spines.top": False, "axes.spines.right": False, "axes.grid": True})
matplotlib.rcParams.update({"grid.alpha": 0.25, "legend.frameon": False, "legend.handlelength": 3, "pdf.fonttype": 42})
# The first seven are Okabe and Ito's, which colour-blind readers can tell apart.
COLORS = "#0072B2 #009E73 #D55E00 #CC79A7 #E69F00 #56B4E9 #000000 #882255 #999933 #332288 #7A4A1E".split()
OWN_COLOURS = dict(zip("ppo daac dualadv distill mixreg drac ppg plr idaac ucb-drac dualadv-daac".split(), COLORS))
SPARE_COLOURS = "#FF0060 #40BF20 #00CFCF #BF80FF #FF9F80 #FF50D0 #206000 #D8D000 #9F0020 #9FBF9F #9F009F".split()
PUBLISHED_BAND: dict[str, Any] = {"color": "grey", "alpha": 0.35, "linewidth": 0, "zorder": 0}
LETTERS_PER_INCH = 12.5
MARGIN = 0.1  # inches
LONGEST_LABEL, KEY_WIDTH = 72, 11  # in a legend, in letters


def assign_colours(names: dict[str, str]) -> dict[str, str]:
    """A method's colour follows from its name, so it is the same in every report, unless an earlier method has it."""
    colours: dict[str, str] = {}
    for method, name in names.items():
        name = name.lower().removesuffix("_procgen").replace("_", "-").replace("ppo-dualadv", "dualadv")
        wanted = OWN_COLOURS.get(name, SPARE_COLOURS[zlib.crc32(name.encode()) % len(SPARE_COLOURS)])
        colours[method] = min([wanted, *SPARE_COLOURS, *COLORS], key=list(colours.values()).count)
    return colours


def printed(text: str, letters: int = LONGEST_LABEL) -> str:
    """For Matplotlib, in lines of at most so many letters. Maths is never broken."""
    unbroken = re.sub(f"{MATHS}.*?{MATHS}", lambda maths: maths[0].replace(" ", "{}"), text)
    spelled = escaped(unbroken, lambda piece: piece.replace("$", r"\$"))
    return textwrap.fill(spelled, letters, break_on_hyphens=False, break_long_words=False)


def panels(titles: list[str], quantity: str = "", height: float = 2.7, margin: float = 0, most: int = 4) -> Figure:
    """A panel for each title, in rows of at most `most`. `quantity` is on the y axes. `margin` is more width."""
    columns = min(most, len(titles))
    rows = math.ceil(len(titles) / columns)
    figure = Figure(figsize=(max(7.5, 3.2 * columns + margin), height * rows), layout="constrained")
    figure.supylabel(printed(quantity), fontsize=10)
    for place, title in enumerate(titles, 1):
        ax = figure.add_subplot(rows, columns, place)
        ax.set_title(printed(title, 36), fontsize=11, y=1)  # a fixed y spares Matplotlib a slow search
        ax.locator_params(nbins=5)
    return figure


def draw_band(ax: Any, steps: Any, games: list[np.ndarray], **style: Any) -> None:
    """The mean over games of (seeds, steps) curves, ± the deviation of a mean that takes one run from each game."""
    mean = np.mean([curves.mean(axis=0) for curves in games], axis=0)
    if min(map(len, games)) > 1:
        deviation = np.sqrt(sum(curves.var(axis=0, ddof=1) for curves in games)) / len(games)
        ax.fill_between(steps, mean - deviation, mean + deviation, color=style["color"], alpha=0.15, linewidth=0)
    if np.isfinite(mean).sum() == 1:  # one point draws no line
        style |= {"marker": "o", "markevery": None}
    ax.plot(steps, mean, **style)
    ax.set_xlabel("steps")
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))


def save_figure(figure: Any, stem: Path, title: Sequence[str] = (), note: str = "") -> None:
    """As PNG and PDF. The lines of `title` go above it, and below it go `note` and a legend of all that has a label."""
    figure.get_layout_engine().execute(figure)  # once, where each savefig() would do so and draw the figure twice
    figure.set_layout_engine(None)
    width = int(figure.get_figwidth() * LETTERS_PER_INCH)
    text = "\n".join(printed(line, width) for line in title if line)
    figure.text(0.5, 1 + MARGIN / figure.get_figheight(), text, ha="center", va="bottom")

    drawn = [line for ax in figure.axes for line in ax.lines] + [band for ax in figure.axes for band in ax.collections]
    keys = {printed(each.get_label()): each for each in drawn if not each.get_label().startswith("_child")}
    widths = sorted((KEY_WIDTH + min(LONGEST_LABEL, len(label)) for label in keys), reverse=True)
    place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "ncols": max(1, sum(np.cumsum(widths) <= width))}
    figure.legend(keys.values(), keys, title=printed(note, width), **place)
    box = figure.get_tightbbox().padded(MARGIN)
    figure.savefig(f"{stem}.png", dpi=110, bbox_inches=box)
    figure.savefig(f"{stem}.pdf", bbox_inches=box, metadata={"CreationDate": None})
