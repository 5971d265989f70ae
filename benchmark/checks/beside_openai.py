"""The check `verify`: does PPO begin as OpenAI's did? As a command, it redraws the FOLDER of the kept logs."""

import itertools
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from benchmark.analysis.plotting import COLORS, PUBLISHED_BAND, draw_band, panels, save_figure
from benchmark.analysis.published import GAMES, OPENAI_LABEL, first_million
from benchmark.analysis.runs import Run, Task

WINDOW, STEPS = 65_536, 524_288
MEASURES = ("train_return", "entropy", "explained_variance")


def limits(game: str, measure: str) -> pd.DataFrame:
    """Their range, widened by three deviations. Three runs can agree by chance, so the mean variance is a floor."""
    runs = first_million(game, measure).loc[:STEPS]
    variance = runs.var(axis=1)
    margin = 3 * np.sqrt(variance.clip(lower=variance.mean()))
    bounds = pd.DataFrame({"least": runs.min(axis=1), "most": runs.max(axis=1)})
    return bounds.assign(low=bounds["least"] - margin, high=bounds["most"] + margin)


def windows(path: Path) -> pd.DataFrame:
    """Agent 1's means in each whole window of a metrics.csv, by the window's end, as OpenAI's were reduced."""
    rows = pd.read_csv(path).query("agent == 1")
    means = rows.reindex(columns=MEASURES).groupby(np.ceil(rows["global_step"] / WINDOW) * WINDOW).mean()
    return means.loc[: min(rows["global_step"].max(), STEPS)]


def draw(logs: dict[tuple[str, str], pd.DataFrame], measures: Sequence[str], stem: Path) -> None:
    """`logs` has the windows() of each game and label."""
    games = list(dict.fromkeys(game for game, _ in logs))
    labels = list(dict.fromkeys(label for _, label in logs))
    places = [(game, measure) for measure in measures for game in games]
    figure = panels([f"{game}, 200 easy levels" for game, _ in places], margin=2, most=len(games))
    for ax, (game, measure) in zip(figure.axes, places):
        for label, colour in zip(labels, itertools.cycle(COLORS)):
            if (game, label) in logs:
                means = logs[game, label][measure]
                draw_band(ax, means.index, [np.array([means])], marker=".", color=colour, label=label)
        bounds = limits(game, measure)
        ax.fill_between(bounds.index, bounds["least"], bounds["most"], label=OPENAI_LABEL, **PUBLISHED_BAND)
        if measures == MEASURES:
            ax.plot(bounds[["low", "high"]], ":", color="grey", label="the check's limits")
        ax.set_ylabel(measure.replace("_", " "))
    save_figure(figure, stem)


def verify(runs: list[Run], out: Path) -> Iterator[tuple[str, bool]]:
    """Other methods than PPO are drawn, and not judged."""
    logs = {}
    for run in runs:
        if run.game not in GAMES or run.tasks["train"] != Task(run.game, "easy", num_levels=200):
            yield f"{run.name} is not on 200 easy levels of one game with default options", False
            continue
        means = logs[run.game, f"{run.method}, seed {run.seed}"] = windows(run.path / "metrics.csv")
        if run.config["algorithm"] != "ppo":
            continue
        for measure in MEASURES:
            table = limits(run.game, measure).assign(ours=means[measure]).query("not low <= ours <= high")
            misses = [f"{x.ours:.3f} at {x.Index:,} steps, not {x.low:.3f} to {x.high:.3f}" for x in table.itertuples()]
            yield f"{run.name}: {measure} is {'; '.join(misses) or 'within the limits'}", not misses
    if logs:
        draw(logs, MEASURES, out / "verify")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    ppo = {(game, "our PPO (one seed)"): windows(folder / f"{game}_ppo_gpu.csv") for game in ("starpilot", "fruitbot")}
    draw(ppo, ["train_return"], folder / "ppo")
    names = {"dualadv": "dualadv (agent 1)", "wpo": "wpo"}
    others = {("starpilot", label): windows(folder / f"starpilot_{name}.csv") for name, label in names.items()}
    draw(ppo | others, MEASURES, folder / "verify")
