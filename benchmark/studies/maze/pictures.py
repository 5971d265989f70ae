"""The maze study's figures, and its GIF."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

from benchmark.analysis.curves import bin_returns
from benchmark.analysis.intervals import student
from benchmark.analysis.plotting import COLORS, plot_band
from benchmark.evaluation.animation import FONT, GAP, HEADER, SIDE, encode_gif
from benchmark.evaluation.episodes import Policy
from benchmark.maze.env import draw
from benchmark.studies.maze.measures import FIRST_UNSEEN_LEVEL, play, start
from benchmark.sweeps.presets import HARMLESS_MAZE, MAZE

BINS, FILMED_LEVELS = 20, 8


def colors(labels: list[str]) -> dict[str, str]:
    return {label: COLORS[index % len(COLORS)] for index, label in enumerate(dict.fromkeys(labels))}


def draw_interval(ax: Axes, row: float, values: pd.Series, color: str) -> None:
    """A dot for each seed, over the interval of their mean."""
    value, low, high = student(values.dropna().to_numpy()).array()
    ax.plot([low, high], [row, row], color=color, linewidth=9, alpha=0.35, solid_capstyle="butt")
    ax.plot(values, [row] * len(values), ".", color=color, markersize=4)
    ax.plot(value, row, "k|", markersize=9)


def returns_figure(runs: pd.DataFrame, logs: dict[str, list[pd.DataFrame]]) -> Figure:
    """`runs` has a row for each run, and `logs` the metrics.csv of each label's runs."""
    figure, color = Figure(figsize=(13, 3.8), layout="constrained"), colors(list(runs["label"]))
    train, test, last = figure.subplots(1, 3)
    test.sharey(train)
    for row, (label, own) in enumerate(runs.groupby("label", sort=False)):
        edges = np.linspace(
            0, steps := own["steps"].min(), min(BINS, *(log["global_step"].nunique() for log in logs[str(label)])) + 1
        )
        for ax, split in ((train, "train"), (test, "test")):
            curves = [bin_returns(log, edges, split) for log in logs[str(label)]]
            plot_band(ax, edges[1:], curves, f"{label}, {steps:,} steps", color[str(label)])
        draw_interval(last, row, own["unseen"], color[str(label)])
    train.set(title="Training levels (mean ± sd)", xlabel="steps an agent", ylabel="return")
    test.set(title="Unseen levels (mean ± sd)", xlabel="steps an agent")
    last.set(title="Last network, unseen levels", xlabel="return: seeds, and a 95% interval")
    last.set_yticks(range(len(color)), list(color))
    last.set_ylim(len(color) - 0.5, -0.5)
    for tick, own_color in zip(last.get_yticklabels(), color.values()):
        tick.set(color=own_color, fontweight="bold")
    return figure


def shifts_figure(runs: pd.DataFrame) -> Figure:
    methods = list(dict.fromkeys(runs.loc[runs["env_id"] == HARMLESS_MAZE, "method"]))
    figure = Figure(figsize=(11, 1.6 + 1.1 * len(methods)), layout="constrained")
    units = {"kl": "KL, nats", "mass": "probability mass moved"}
    titles = {"background": "Another background", "red": "Red cells moved", "goal": "Goal moved"}
    rewards = {MAZE: ("red cells pay −1", COLORS[2], -0.17), HARMLESS_MAZE: ("red cells pay 0", COLORS[0], 0.17)}
    for unit, axes in zip(units, figure.subplots(2, 3, sharey=True)):
        for change, ax in zip(titles, axes):
            for (method, env_id), own in runs.groupby(["method", "env_id"]):
                if method in methods and env_id in rewards:
                    _, color, offset = rewards[str(env_id)]
                    draw_interval(ax, methods.index(method) + offset, own[f"{change}_{unit}"], color)
            ax.set(title=titles[change] * (unit == "kl"), xlabel=units[unit], ylim=(len(methods) - 0.5, -0.5))
            ax.set_xlim(left=0)
            ax.set_yticks(range(len(methods)), methods)
    keys = [ax.plot([], [], color=color, linewidth=6, label=label)[0] for label, color, _ in rewards.values()]
    figure.legend(handles=keys, loc="outside lower center", ncols=2)
    return figure


def stability_figure(logs: dict[int, pd.DataFrame], steps_per_update: float) -> Figure:
    """`logs` are by seed."""
    figure = Figure(figsize=(13, 3), layout="constrained")
    titles = {
        "train_return": "Train return",
        "entropy": "Entropy",
        "kl_other": "KL_other",
        "grad_norm": "Gradient norm",
    }
    for column, ax in zip(titles, figure.subplots(1, len(titles))):
        for color, (seed, log) in zip(COLORS, logs.items()):
            for agent, rows in log.groupby("agent"):
                style, label = "-" if agent == 1 else "--", f"seed {seed}, agent {agent:.0f}"
                ax.plot(rows["global_step"] / steps_per_update / 1e3, rows[column], style, c=color, lw=1, label=label)
        ax.set(title=titles[column], xlabel="gradient steps an agent, thousands")
        ax.set_ylim(bottom=min(0, ax.get_ylim()[0]))
    figure.axes[0].legend()
    return figure


def side_by_side(policies: dict[str, Policy]) -> bytes:
    """The first unseen levels, in order, each played by every policy."""
    levels, images = FIRST_UNSEEN_LEVEL + np.arange(FILMED_LEVELS), []
    played = {name: play(policy, start(MAZE, levels)) for name, policy in policies.items()}
    for level in range(FILMED_LEVELS):
        for step in range(max(len(films[level]) for _, films in played.values()) + 1):
            images.append(image := Image.new("RGB", (GAP + len(played) * (SIDE + GAP), HEADER + SIDE + GAP), "white"))
            pen = ImageDraw.Draw(image)
            pen.text((GAP, 3), f"Unseen level {level + 1} of {FILMED_LEVELS}. Green seeks white.", "black", FONT)
            for view, (name, (returns, films)) in enumerate(played.items()):
                left, last = GAP + view * (SIDE + GAP), len(films[level]) - 1
                score = f": return {returns[level]:g}" if step >= last else f": step {step}"
                pen.text((left, HEADER - 15), name + score, "black", FONT)
                frame = Image.fromarray(draw(films[level][min(step, last)]))
                image.paste(frame.resize((SIDE, SIDE), Image.Resampling.NEAREST), (left, HEADER))
                pen.rectangle((left - 1, HEADER - 1, left + SIDE, HEADER + SIDE), outline="black")
    return encode_gif(images, 400)
