"""Figures of the start of our runs on 200 easy levels, over the range of OpenAI's three PPO runs.

As a command, it draws the manual's two figures again from the logs that are kept beside them:

    python -m benchmark.checks.beside_openai docs/figures/verify
"""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import tyro
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from benchmark.analysis import openai
from benchmark.analysis.colours import assign_colours
from benchmark.analysis.curves import read_metrics
from benchmark.analysis.methods import method_order
from benchmark.analysis.plotting import PUBLISHED_BAND, add_legend
from benchmark.checks.limits import MEASURES, STEPS, limits, windows

PANELS = {
    "train_return": "train return",
    "test_return": "test return",
    "entropy": "entropy",
    "explained_variance": "explained variance",
}
KEPT_LOGS = {"ppo_gpu": "ppo", "dualadv": "dualadv", "wpo": "wpo"}  # the method of each GAME_NAME.csv that is drawn
Keys = dict[str, Any]  # of a legend


@dataclass
class Log:
    method: str
    game: str
    rows: pd.DataFrame
    """its metrics.csv"""


def list_games(logs: list[Log]) -> list[str]:
    return sorted({log.game for log in logs}, reverse=True)


def draw_published(ax: Axes, game: str, measure: str) -> Keys:
    theirs = limits(game, measure)
    return {openai.LABEL: ax.fill_between(theirs.index, theirs["least"], theirs["most"], **PUBLISHED_BAND)}


def draw_limits(ax: Axes, game: str, measure: str) -> Keys:
    low, _ = ax.plot(limits(game, measure)[["low", "high"]], ":", color="grey", linewidth=1)
    return {"the limits that PPO must keep within": low}


def draw_ours(ax: Axes, logs: list[Log], game: str, measure: str) -> Keys:
    colours = assign_colours([log.method for log in logs])
    keys = {}
    for log in sorted(logs, key=lambda log: method_order(log.method)):
        if log.game != game:
            continue
        for agent, rows in log.rows.groupby("agent"):
            label = log.method if log.rows["agent"].max() == 1 else f"{log.method} (agent {agent:.0f})"
            style = ".-" if agent == 1 else ".--"
            [keys[label]] = ax.plot(windows(rows, [measure])[measure], style, color=colours[log.method], label=label)

    ax.set_xlim(0, STEPS * 1.02)
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    return keys


def draw_measures(logs: list[Log]) -> Figure:
    """A row for each game, and a panel for each measure."""
    games = list_games(logs)
    figure = Figure(figsize=(12, 0.6 + 2.7 * len(games)), layout="constrained")
    grid = figure.subplots(len(games), len(PANELS), squeeze=False)
    keys: Keys = {}
    for game, axes in zip(games, grid):
        axes[1].sharey(axes[0])
        for measure, ax in zip(PANELS, axes):
            if measure in MEASURES:
                keys |= draw_published(ax, game, measure)
                keys |= draw_limits(ax, game, measure)
            keys |= draw_ours(ax, logs, game, measure)
            ax.set_title(f"{game}: {PANELS[measure]}")

    for ax in grid[-1]:
        ax.set_xlabel("steps")
    add_legend(figure, keys)
    figure.suptitle(f"The first {STEPS:,} steps on 200 easy levels, beside OpenAI's PPO. Each line is one run")
    return figure


def draw_returns(logs: list[Log]) -> Figure:
    """Only the train return of one PPO run on each game, with a panel for each."""
    games = list_games(logs)
    figure = Figure(figsize=(4.2 * len(games), 3.1), layout="constrained")
    [axes] = figure.subplots(1, len(games), squeeze=False)
    keys: Keys = {}
    for game, ax in zip(games, axes):
        keys["our PPO (one seed)"] = draw_ours(ax, logs, game, "train_return")["ppo"]
        keys |= draw_published(ax, game, "train_return")
        ax.set(title=f"{game}, 200 easy levels", xlabel="steps")

    axes[0].set_ylabel("return on training levels")
    add_legend(figure, keys)
    return figure


def read_kept_logs(folder: Path) -> list[Log]:
    logs = []
    for path in sorted(folder.glob("*.csv")):
        game, _, name = path.stem.partition("_")
        if name in KEPT_LOGS:
            logs.append(Log(KEPT_LOGS[name], game, read_metrics(path)))
    return logs


def main(folder: tyro.conf.Positional[Path]) -> None:
    logs = read_kept_logs(folder)
    ppo = [log for log in logs if log.method == "ppo"]
    if not ppo:
        sys.exit(f"error: {folder} holds no log of PPO with a name like starpilot_ppo_gpu.csv")

    for name, figure in {"verify.png": draw_measures(logs), "ppo.png": draw_returns(ppo)}.items():
        figure.savefig(folder / name, dpi=110, bbox_inches="tight")
        print(f"Wrote {folder / name}")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
