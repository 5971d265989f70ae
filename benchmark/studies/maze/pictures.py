"""The maze study's figures, and its GIF."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

from benchmark.analysis.curves import bin_returns
from benchmark.analysis.plotting import COLORS, plot_band
from benchmark.evaluation.animation import FONT, encode_gif
from benchmark.maze.env import draw
from benchmark.studies.dots import colours_in_order, draw_interval, name_rows
from benchmark.studies.maze.measures import Episode, Policy, play
from benchmark.sweeps.presets import HARMLESS_MAZE, MAZE
from ppo_procgen import Task

BINS = 20
FILMED_LEVELS = 8
SIDE = 192  # this and the next two are in pixels
GAP = 8
HEADER = 36
UNITS = {"kl": "KL, nats", "mass": "probability mass moved"}
CHANGES = {"background": "Another background", "red": "Red cells moved", "goal": "Goal moved"}
REWARDS = {  # each maze's label, colour and offset from its method's row
    MAZE: ("red cells pay −1", COLORS[2], -0.17),
    HARMLESS_MAZE: ("red cells pay 0", COLORS[0], 0.17),
}
STABILITY = {"train_return": "Train return", "entropy": "Entropy", "kl_other": "KL_other", "grad_norm": "Gradient norm"}


def returns_figure(runs: pd.DataFrame, logs: dict[str, list[pd.DataFrame]]) -> Figure:
    """`runs` has a row for each run, and `logs` the metrics.csv of each label's runs."""
    figure = Figure(figsize=(13, 3.8), layout="constrained")
    train, test, last = figure.subplots(1, 3)
    test.sharey(train)
    colours = colours_in_order(runs["label"])
    for row, (label, colour) in enumerate(colours.items()):
        own = runs[runs["label"] == label]
        iterations = min(log["global_step"].nunique() for log in logs[label])
        edges = np.linspace(0, own["steps"].min(), min(BINS, iterations) + 1)
        for ax, split in ((train, "train"), (test, "test")):
            curves = [bin_returns(log, edges, split) for log in logs[label]]
            plot_band(ax, edges[1:], curves, label, colour)
        draw_interval(last, row, own["unseen"], colour)

    train.set(title="Training levels (mean ± sd)", xlabel="steps an agent", ylabel="return")
    test.set(title="Unseen levels (mean ± sd)", xlabel="steps an agent")
    last.set(title="Last network, unseen levels", xlabel="return: seeds, and a 95% interval")
    name_rows(last, list(colours))
    for tick, colour in zip(last.get_yticklabels(), colours.values()):
        tick.set(color=colour, fontweight="bold")
    return figure


def draw_shifts(ax: Axes, runs: pd.DataFrame, methods: list[str], column: str) -> None:
    for row, method in enumerate(methods):
        for env_id, (_, colour, offset) in REWARDS.items():
            own = runs[(runs["method"] == method) & (runs["env_id"] == env_id)]
            draw_interval(ax, row + offset, own[column], colour)
    name_rows(ax, methods)
    ax.set_xlim(left=0)


def shifts_figure(runs: pd.DataFrame) -> Figure:
    methods = list(runs.loc[runs["env_id"] == HARMLESS_MAZE, "method"].unique())
    figure = Figure(figsize=(11, 1.6 + 1.1 * len(methods)), layout="constrained")
    grid = figure.subplots(len(UNITS), len(CHANGES), sharey=True)
    for unit, axes in zip(UNITS, grid):
        for change, ax in zip(CHANGES, axes):
            draw_shifts(ax, runs, methods, f"{change}_{unit}")
            ax.set_xlabel(UNITS[unit])

    for title, ax in zip(CHANGES.values(), grid[0]):
        ax.set_title(title)
    for label, colour, _ in REWARDS.values():
        grid[0, 0].plot([], [], color=colour, linewidth=6, label=label)
    figure.legend(loc="outside lower center", ncols=2)
    return figure


def stability_figure(logs: dict[int, pd.DataFrame], steps_per_update: float) -> Figure:
    """`logs` are by seed."""
    figure = Figure(figsize=(13, 3), layout="constrained")
    for column, ax in zip(STABILITY, figure.subplots(1, len(STABILITY))):
        for colour, (seed, log) in zip(COLORS, logs.items()):
            for agent, rows in log.groupby("agent"):
                thousands = rows["global_step"] / steps_per_update / 1e3
                style = "-" if agent == 1 else "--"
                ax.plot(thousands, rows[column], style, c=colour, lw=1, label=f"seed {seed}, agent {agent:.0f}")
        ax.set(title=STABILITY[column], xlabel="gradient steps an agent, thousands")
        ax.set_ylim(bottom=min(0, ax.get_ylim()[0]))
    figure.axes[0].legend()
    return figure


def draw_step(episodes: dict[str, Episode], step: int, caption: str) -> Image.Image:
    """An episode that has ended stays on its last scene."""
    image = Image.new("RGB", (GAP + len(episodes) * (SIDE + GAP), HEADER + SIDE + GAP), "white")
    pen = ImageDraw.Draw(image)
    pen.text((GAP, 3), caption, "black", FONT)
    for view, (name, episode) in enumerate(episodes.items()):
        left = GAP + view * (SIDE + GAP)
        last = len(episode.scenes) - 1
        status = f"return {episode.score:g}" if step >= last else f"step {step}"
        pen.text((left, HEADER - 15), f"{name}: {status}", "black", FONT)

        frame = Image.fromarray(draw(episode.scenes[min(step, last)]))
        image.paste(frame.resize((SIDE, SIDE), Image.Resampling.NEAREST), (left, HEADER))
        pen.rectangle((left - 1, HEADER - 1, left + SIDE, HEADER + SIDE), outline="black")
    return image


def side_by_side(policies: dict[str, Policy], test: Task) -> bytes:
    """The first unseen levels, in order, each played by every policy."""
    played = {name: play(policy, test, FILMED_LEVELS) for name, policy in policies.items()}
    images = []
    for level in range(FILMED_LEVELS):
        episodes = {name: own[level] for name, own in played.items()}
        caption = f"Unseen level {level + 1} of {FILMED_LEVELS}. Green seeks white."
        longest = max(len(episode.scenes) for episode in episodes.values())
        images += [draw_step(episodes, step, caption) for step in range(longest + 1)]
    return encode_gif(images, 400)
