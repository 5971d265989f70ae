"""The study's figures."""

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.optimize import brentq

from benchmark.maze.env import StickMaze
from benchmark.studies.dots import colours_in_order, draw_interval, name_rows
from wpo_spo_procgen import Args, joystick_cost, solve

SIDE = torch.tensor([-1.0, 0.0, 1.0], dtype=torch.float64)
STICK = torch.cartesian_prod(SIDE, SIDE)  # (x, y), in Procgen's order
DELTA = 0.2
SPANS = {"whole_run": "the whole run", "final": "its last tenth"}


def returns_figure(runs: pd.DataFrame) -> Figure:
    tasks = list(runs["task"].unique())
    colours = colours_in_order(runs["method"])
    figure = Figure(figsize=(1 + 3.6 * len(tasks), 4.6), layout="constrained")
    columns = figure.subplots(len(SPANS), len(tasks), sharey=True, squeeze=False).T
    for task, axes in zip(tasks, columns):
        own = runs[runs["task"] == task]
        axes[0].set_title(f"{task}, {own['steps'].min():,} steps")
        for ax, (column, span) in zip(axes, SPANS.items()):
            for row, (method, colour) in enumerate(colours.items()):
                draw_interval(ax, row, own.loc[own["method"] == method, column], colour)
            ax.set_xlabel(f"train return over {span}")
            name_rows(ax, list(colours))
    return figure


def one_update() -> dict[str, np.ndarray]:
    """A made-up state, whose policy leans down and left while up and right is best. KL gains as much as WPO does."""
    cost = joystick_cost(StickMaze().get_combos())[: len(STICK), : len(STICK)]
    logprobs = (-0.7 * STICK.sum(1)).log_softmax(0)
    advantages = -(STICK - 1).square().sum(1)
    advantages -= logprobs.exp() @ advantages

    def target(args: Args) -> torch.Tensor:
        targets, _, _ = solve(logprobs[None], advantages[None], cost, args)
        return targets[0]

    wpo = target(Args(delta=DELTA, min_beta=0))

    def kl(delta: float) -> torch.Tensor:
        return target(Args(algo="kl", delta=delta, min_beta=0))

    equal_gain = brentq(lambda delta: float((kl(delta) - wpo) @ advantages), 1e-6, 10)
    parts = {"old": logprobs.exp(), "advantages": advantages, "wpo": wpo, "kl": kl(equal_gain)}
    return {name: part.numpy() for name, part in parts.items()}


def draw_stick(ax: Axes, values: np.ndarray, title: str, form: str, palette: str, low: float, high: float) -> None:
    ax.imshow(values.reshape(3, 3).T, palette, vmin=low, vmax=high, origin="lower", extent=(-1.5, 1.5, -1.5, 1.5))
    for (x, y), value in zip(STICK.tolist(), values):
        ax.text(x, y, format(value, form).replace("-", "−"), ha="center", va="center")
    ax.set_xticks((-1, 0, 1), ("left", "", "right"))
    ax.set_yticks((-1, 0, 1), ("down", "", "up"))
    ax.set_title(title)
    ax.grid(False)


def stick_figure() -> Figure:
    update = one_update()
    changes = {name: 100 * (update[name] - update["old"]) for name in ("wpo", "kl")}
    most = 1.5 * np.abs(list(changes.values())).max()
    gain = update["wpo"] @ update["advantages"]

    figure = Figure(figsize=(12, 3.3), layout="constrained")
    axes = figure.subplots(1, 4)
    draw_stick(axes[0], 100 * update["old"], "The old policy, %", ".1f", "Greys", 0, 80)
    draw_stick(axes[1], update["advantages"], "Advantages", "+.1f", "PuOr", -10, 10)
    for ax, (name, change) in zip(axes[2:], changes.items()):
        rounded = change.round(1) + 0  # which turns -0.0 into 0.0
        draw_stick(ax, rounded, f"{name.upper()}'s change, gaining {gain:.2f}", "+.1f", "RdBu", -most, most)
    return figure
