"""The look that all of the project's figures share."""

import textwrap
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

matplotlib.use("Agg")
matplotlib.rcParams.update(
    {
        "text.parse_math": False,  # a $ in a method's name stays a $
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.grid": True,
        "grid.alpha": 0.25,
        "legend.frameon": False,
        "pdf.fonttype": 42,
    }
)

# Okabe and Ito's colours, which colour-blind readers can tell apart, then five of Paul Tol's.
COLORS = (
    *("#0072B2", "#009E73", "#D55E00", "#CC79A7", "#E69F00", "#56B4E9", "#000000"),
    *("#882255", "#999933", "#332288", "#44AA99", "#AA4499"),
)
PUBLISHED_BAND: dict[str, Any] = {"color": "grey", "alpha": 0.35, "linewidth": 0}

LETTER_WIDTH = 0.08  # inches
KEY_WIDTH = 0.9  # inches: a legend's line, with the space around it
LONGEST_LABEL = 60  # letters in a line


def plot_band(ax: Axes, steps: np.ndarray, curves_by_seed: Any, label: str, color: Any, **style: Any) -> Any:
    """The mean of (seeds, steps) curves, in a band of one standard deviation. Returns the line."""
    curves = pd.DataFrame(np.asarray(curves_by_seed, dtype=float))
    mean = curves.mean(skipna=False).to_numpy()
    deviation = curves.std(skipna=False).to_numpy()
    return draw_band(ax, steps, mean, deviation, label, color, **style)


def draw_band(
    ax: Axes, steps: np.ndarray, mean: np.ndarray, deviation: np.ndarray, label: str, color: Any, **style: Any
) -> Any:
    if np.isfinite(mean).sum() == 1:  # one point draws no line
        style.setdefault("marker", "o")
        style.pop("markevery", None)
    ax.fill_between(steps, mean - deviation, mean + deviation, color=color, alpha=0.15, linewidth=0)
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    return ax.plot(steps, mean, label=label, color=color, **style)[0]


def wrapped(label: str) -> str:
    return textwrap.fill(label, LONGEST_LABEL, break_on_hyphens=False)


def label_width(labels: Any) -> float:
    """The inches that the longest takes."""
    return LETTER_WIDTH * min(LONGEST_LABEL, max(map(len, labels)))


def add_legend(figure: Figure, keys: dict[str, Any]) -> None:
    """Below the figure, in as many columns as fit. `keys` has a line or a patch for each label."""
    widths = sorted((KEY_WIDTH + label_width([label]) for label in keys), reverse=True)
    columns = max(1, int(np.sum(np.cumsum(widths) <= figure.get_figwidth())))
    blanks = [" "] * len(keys)  # Matplotlib before 3.10 would drop a label that starts with _
    legend = figure.legend(
        list(keys.values()), blanks, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=columns, handlelength=3
    )
    for text, label in zip(legend.get_texts(), keys):
        text.set_text(wrapped(label))


def add_title(figure: Figure, *lines: str) -> None:
    letters = int(figure.get_figwidth() / LETTER_WIDTH)
    figure.suptitle("\n".join(textwrap.fill(line, letters) for line in lines), fontsize=10)


def save_figure(figure: Figure, path_without_suffix: Path) -> None:
    path_without_suffix.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(f"{path_without_suffix}.png", dpi=110, bbox_inches="tight")
    figure.savefig(f"{path_without_suffix}.pdf", bbox_inches="tight", metadata={"CreationDate": None})
