"""The study's figures."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.optimize import brentq

from benchmark.maze.env import StickMaze
from benchmark.studies.maze.pictures import colors, draw_interval
from wpo_spo_procgen import Args, joystick_cost, solve

STICK = torch.cartesian_prod(*[torch.tensor([-1.0, 0.0, 1.0]).double()] * 2)  # (x, y), in Procgen's order
DELTA = 0.2


def returns_figure(runs: pd.DataFrame) -> Figure:
    tasks, color = list(runs["task"].unique()), colors(list(runs["method"]))
    figure = Figure(figsize=(1 + 3.6 * len(tasks), 4.6), layout="constrained")
    for task, axes in zip(tasks, figure.subplots(2, len(tasks), sharey=True, squeeze=False).T):
        own = runs[runs["task"] == task]
        axes[0].set_title(f"{task}, {own['steps'].min():,} steps")
        for ax, (column, label) in zip(axes, {"whole_run": "the whole run", "final": "its last tenth"}.items()):
            for row, method in enumerate(color):
                draw_interval(ax, row, own.loc[own["method"] == method, column], color[method])
            ax.set(xlabel=f"train return over {label}", ylim=(len(color) - 0.5, -0.5))
            ax.set_yticks(range(len(color)), list(color))
    return figure


def one_update() -> dict[str, np.ndarray]:
    """A made-up state, whose policy leans down and left while up and right is best. KL gains as much as WPO does."""
    cost = joystick_cost(StickMaze().get_combos())[:9, :9]
    logprobs, advantages = (-0.7 * STICK.sum(1)).log_softmax(0), -(STICK - 1).square().sum(1)
    advantages -= logprobs.exp() @ advantages

    def target(args: Args) -> torch.Tensor:
        return solve(logprobs[None], advantages[None], cost, replace(args, min_beta=0))[0][0]

    wpo = target(Args(delta=DELTA))
    kl_delta = brentq(lambda delta: float((target(Args(algo="kl", delta=delta)) - wpo) @ advantages), 1e-6, 10)
    parts = {"old": logprobs.exp(), "advantages": advantages, "wpo": wpo, "kl": target(Args(algo="kl", delta=kl_delta))}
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
    figure, own = Figure(figsize=(12, 3.3), layout="constrained"), one_update()
    axes, changes = figure.subplots(1, 4), {name: 100 * (own[name] - own["old"]) for name in ("wpo", "kl")}
    most, gain = 1.5 * np.abs(list(changes.values())).max(), own["wpo"] @ own["advantages"]
    draw_stick(axes[0], 100 * own["old"], "The old policy, %", ".1f", "Greys", 0, 80)
    draw_stick(axes[1], own["advantages"], "Advantages", "+.1f", "PuOr", -10, 10)
    for ax, (name, change) in zip(axes[2:], changes.items()):
        draw_stick(ax, change.round(1) + 0, f"{name.upper()}'s change, gaining {gain:.2f}", "+.1f", "RdBu", -most, most)
    return figure
