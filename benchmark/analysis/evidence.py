"""The evidence preset's results: our first steps on 500 hard levels, over the published curves of MDPO and PPO.

A method shows the gain if, over the last tenth of its steps, it leads our PPO by at least half of what MDPO leads its
authors' PPO by, on training and on test levels. Only finished runs of the full length are judged.
"""

import math
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from benchmark.analysis.comparison import equalise_lengths, group, method_order
from benchmark.analysis.curves import bin_returns, final_return
from benchmark.analysis.figures import add_legend
from benchmark.analysis.markup import markdown, markdown_table, spreadsheet
from benchmark.analysis.plotting import COLORS, save_figure
from benchmark.analysis.runs import Run, find_runs

STEPS, SPLITS, BINS = {"bigfish": 6_000_000, "starpilot": 4_000_000}, ("train", "test"), 30
PUBLISHED = pd.read_csv(Path(__file__).with_name("data") / "hard_early.csv")
LINES = {"MDPO": "--", "MDPO's authors' PPO": ":", "OpenAI's PPO": "-."}


def is_protocol(run: Run) -> bool:
    return run.game in STEPS and (run.settings["distribution_mode"], run.settings["num_levels"]) == ("hard", 500)


def needed_lead(game: str) -> np.ndarray:
    """On training and on test levels."""
    rows = PUBLISHED[(PUBLISHED["env_id"] == game) & (PUBLISHED["step_millions"] == STEPS[game] / 1e6)]
    means = rows.pivot(index="split", columns="method", values="mean_return").loc[list(SPLITS)]
    return ((means["MDPO"] - means["MDPO's authors' PPO"]) / 2).to_numpy()


def finals(runs: list[Run], steps: int) -> np.ndarray:
    """Train and test return, as means over the runs and their agents."""
    return np.mean([[final_return(rows, steps, s) for s in SPLITS] for run in runs for rows in run.agents.values()], 0)


def judge(runs: list[Run]) -> list[list[str]]:
    """The table's rows for one game. A method that has finished runs is shown by those alone."""
    game, rows = runs[0].game, []
    done = [run for run in runs if is_protocol(run) and run.steps >= 0.99 * STEPS[game]]
    if done:  # a run that was stopped at its collapse counts too
        stopped = [run for run in runs if run.stopped and run not in done]
        done, steps = equalise_lengths(done + stopped, min(STEPS[game], *(run.steps for run in done)), [])
    finished = group(done, lambda run: run.method)
    for method, own in group(runs, lambda run: run.method).items():
        length = steps if method in finished else min(run.steps for run in own)
        means, verdict = finals(own := finished.get(method, own), length), "too short to judge"
        if method in finished and "ppo" in finished:
            shows = (means - finals(finished["ppo"], steps) >= needed_lead(game)).all()
            verdict = "the baseline" if method == "ppo" else "shows the gain" if shows else "does not show the gain"
        verdict += f" ({collapsed} collapsed)" if (collapsed := sum(bool(run.collapse) for run in own)) else ""
        rows.append([game, method, str(len(own)), f"{length:,}", *(f"{x:.2f}" for x in means), verdict])
    return rows


def curves(runs: list[Run]) -> pd.DataFrame:
    tables = []
    for run in runs:
        for agent, rows in run.agents.items():
            size = rows["global_step"].min() * math.ceil(len(rows) / BINS)
            edges = np.append(np.arange(0, run.steps, size), run.steps)
            place = {"env_id": run.game, "method": run.method, "seed": run.seed, "agent": agent, "device": run.device}
            returns = {split: bin_returns(rows, edges, split) for split in SPLITS}
            tables.append(pd.DataFrame(place | {"global_step": edges[1:].astype(int)} | returns))
    return pd.concat(tables)


def draw(table: pd.DataFrame) -> Figure:
    games, methods = list(table["env_id"].unique()), list(table["method"].unique())
    figure, keys = Figure(figsize=(10, 0.5 + 3.2 * len(games)), layout="constrained"), {}
    for game, axes in zip(games, figure.subplots(len(games), 2, sharey="row", squeeze=False)):
        for split, ax in zip(SPLITS, axes):
            for (method, *_), rows in table[table["env_id"] == game].groupby(["method", "seed", "agent"], sort=False):
                color = COLORS[methods.index(method) % len(COLORS)]
                [keys[method]] = ax.plot(rows["global_step"], rows[split], ".-", color=color, label=method)
            theirs = PUBLISHED[(PUBLISHED["env_id"] == game) & (PUBLISHED["split"] == split)]
            for name, rows in theirs[theirs["step_millions"] <= STEPS.get(game, 0) / 1e6].groupby("method"):
                label, steps = f"published: {name}", 1e6 * rows["step_millions"]
                [keys[label]] = ax.plot(steps, rows["mean_return"], "o" + LINES[str(name)], c="grey", ms=3, label=label)
            ax.set(title=f"{game}, {split} levels", xlabel="steps an agent", ylabel="return" * (split == "train"))
            ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    add_legend(figure, keys)
    figure.suptitle(f"Our runs, of up to {table['global_step'].max():,} steps: a line for each seed and agent")
    return figure


def write_evidence(folder: Path, out: Path) -> Path:
    """evidence.md, .csv, .png and .pdf: all that needs to leave the machine."""
    runs, errors = find_runs(folder)
    runs = sorted((run for run in runs if run.steps), key=lambda run: (run.game, method_order(run.method), run.seed))
    if not runs:
        sys.exit("\n".join([*errors, f"error: no run in {folder} has finished an iteration"]))
    table, notes = curves(runs), errors + [warning for run in runs for warning in run.warnings]
    save_figure(draw(table), out / "evidence")
    table.assign(method=table["method"].map(spreadsheet)).to_csv(out / "evidence.csv", index=False, float_format="%.3f")
    rows = [row for own in group(runs, lambda run: run.game).values() for row in judge(own)]
    print(text := markdown_table([["game", "method", "seeds", "steps", *SPLITS, "verdict"], *rows]))
    rule = " ".join(str(__doc__).partition("\n\n")[2].split())
    page = ["# Evidence", rule, text, "![Our runs over published curves](evidence.png)", *map(markdown, notes)]
    (out / "evidence.md").write_text("\n\n".join(page) + "\n", encoding="utf-8")
    return out / "evidence.md"
