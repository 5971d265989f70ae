"""The check `verify`: does PPO begin as OpenAI's did? As a command, it redraws the FOLDER of the kept logs."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from benchmark.analysis.plotting import COLORS, PUBLISHED_BAND, add_legend
from benchmark.analysis.published import GAMES, OPENAI_LABEL, first_million
from benchmark.checks import begun_run
from benchmark.sweeps.settings import Request

WINDOW = 65_536
STEPS = 524_288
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


def misses(game: str, means: pd.DataFrame) -> Iterator[str]:
    """A value that is missing counts as outside its limits."""
    for measure in MEASURES:
        for step, bounds in limits(game, measure).iterrows():
            value = means[measure].get(step, np.nan)
            if not bounds.low <= value <= bounds.high:
                yield f"{measure} at {step:,} steps is {value:.3f}, not {bounds.low:.3f} to {bounds.high:.3f}"


def draw(logs: dict[tuple[str, str], pd.DataFrame], measures: Sequence[str], path: Path) -> Figure:
    games = list(dict.fromkeys(game for game, _ in logs))
    figure = Figure(figsize=(4.2 * len(games), 0.4 + 2.5 * len(measures)), layout="constrained")
    keys = {}
    for (row, column), ax in np.ndenumerate(figure.subplots(len(measures), len(games), squeeze=False)):
        game, measure = games[column], measures[row]
        for number, label in enumerate(dict.fromkeys(label for _, label in logs)):
            if (game, label) in logs:
                [keys[label]] = ax.plot(logs[game, label][measure], ".-", color=COLORS[number % len(COLORS)])
        bounds = limits(game, measure)
        keys[OPENAI_LABEL] = ax.fill_between(bounds.index, bounds["least"], bounds["most"], **PUBLISHED_BAND)
        if measures == MEASURES:
            keys["the check's limits"], _ = ax.plot(bounds[["low", "high"]], ":", color="grey")
        ax.set(title=f"{game}, 200 easy levels", xlabel="steps", ylabel=measure.replace("_", " "))
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    add_legend(figure, keys)
    figure.savefig(path, dpi=110, bbox_inches="tight")
    return figure


def check(requests: list[Request], out: Path) -> bool:
    logs = {}
    verdicts = {}
    for request in requests:
        run = begun_run(request.run_dir, 200) if request.game in GAMES else None
        if run is None:
            verdicts[request.name] = "FAILS: it has logged nothing on 200 easy levels of one game with default options"
            continue
        means = logs[request.game, f"{request.method}, seed {request.seed}"] = windows(run.path / "metrics.csv")
        if run.config["algorithm"] == "ppo":
            found = list(misses(request.game, means))
            verdicts[request.name] = "\n  ".join(["FAILS", *found]) if found else "passes"

    if logs:
        draw(logs, MEASURES, out / "verify.png")
    text = "\n".join(f"{name}: {verdict}" for name, verdict in verdicts.items()) or "No verdict, without PPO."
    (out / "verify.txt").write_text(text + "\n", encoding="utf-8")
    print(text)
    return all(verdict == "passes" for verdict in verdicts.values())


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    ppo = {(game, "our PPO (one seed)"): windows(folder / f"{game}_ppo_gpu.csv") for game in ("starpilot", "fruitbot")}
    draw(ppo, ["train_return"], folder / "ppo.png")
    names = {"dualadv": "dualadv (agent 1)", "wpo": "wpo"}
    others = {("starpilot", label): windows(folder / f"starpilot_{name}.csv") for name, label in names.items()}
    draw(ppo | others, MEASURES, folder / "verify.png")
