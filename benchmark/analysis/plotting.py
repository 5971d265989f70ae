"""The look that all of the project's figures share."""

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
COLORS = ("#0072B2", "#009E73", "#D55E00", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
COLORS += ("#882255", "#999933", "#332288", "#44AA99", "#AA4499")  # type: ignore[assignment]
MARKERS = "osv^D<>PX*hpd"  # one more than the colours, so that pairs do not repeat
PUBLISHED_BAND: dict[str, Any] = {"color": "grey", "alpha": 0.35, "linewidth": 0}


def plot_band(ax: Axes, steps: np.ndarray, curves_by_seed: Any, label: str, color: Any, **style: Any) -> Any:
    """The mean of (seeds, steps) curves, in a band of one standard deviation. Returns the line."""
    curves = pd.DataFrame(np.asarray(curves_by_seed, dtype=float))
    mean, deviation = curves.mean(skipna=False).to_numpy(), curves.std(skipna=False).to_numpy()
    return draw_band(ax, steps, mean, deviation, label, color, **style)


def draw_band(
    ax: Axes, steps: np.ndarray, mean: np.ndarray, deviation: np.ndarray, label: str, color: Any, **style: Any
) -> Any:
    if np.isfinite(mean).sum() == 1:
        style.setdefault("marker", "o")  # one point draws no line
    ax.fill_between(steps, mean - deviation, mean + deviation, color=color, alpha=0.15, linewidth=0)
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    return ax.plot(steps, mean, label=label, color=color, **style)[0]


def save_figure(figure: Figure, path_without_suffix: Path) -> None:
    path_without_suffix.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(f"{path_without_suffix}.png", dpi=110, bbox_inches="tight")
    figure.savefig(f"{path_without_suffix}.pdf", bbox_inches="tight", metadata={"CreationDate": None})
