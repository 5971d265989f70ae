"""The evidence check: our first steps on 500 hard levels, over the published curves of MDPO and PPO."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from benchmark.analysis.colours import assign_colours
from benchmark.analysis.curves import bin_returns, final_return
from benchmark.analysis.markup import count, markdown, markdown_table, spreadsheet
from benchmark.analysis.methods import method_order
from benchmark.analysis.plotting import add_legend, save_figure
from benchmark.analysis.runs import Run, find_runs, group
from benchmark.checks.verdicts import Folders, Outcome, Verdict, return_text, trains_on
from benchmark.common.scripts import ROOT
from ppo_procgen import Task, require

RULE = (
    "A method passes if, over the last tenth of its steps, it leads our PPO by at least half of what MDPO leads its"
    " authors' PPO by, on training and on test levels. Only finished runs of the full length are judged."
)
STEPS = {"bigfish": 6_000_000, "starpilot": 4_000_000}
FULL_SHARE = 0.99  # of those steps, since a run is rounded down to whole iterations
SPLITS = ("train", "test")
BINS = 30
PUBLISHED = pd.read_csv(ROOT / "benchmark/analysis/data/hard_early.csv")
LINES = {"MDPO": "o--", "MDPO's authors' PPO": "o:", "OpenAI's PPO": "o-."}


def is_comparable(run: Run) -> bool:
    return run.game in STEPS and trains_on(run, "hard", 500) and run.tasks["test"] == Task(run.game, "hard")


def is_full(run: Run) -> bool:
    return is_comparable(run) and run.steps >= FULL_SHARE * STEPS[run.game]


def needed_lead(game: str) -> np.ndarray:
    """On training and on test levels."""
    rows = PUBLISHED[(PUBLISHED["env_id"] == game) & (PUBLISHED["step_millions"] == STEPS[game] / 1e6)]
    means = rows.pivot(index="split", columns="method", values="mean_return").loc[list(SPLITS)]
    return ((means["MDPO"] - means["MDPO's authors' PPO"]) / 2).to_numpy()


def scored_steps(runs: list[Run]) -> int:
    shortest = min(run.steps for run in runs)
    return min(shortest, STEPS.get(runs[0].game, shortest))


def finals(runs: list[Run]) -> np.ndarray:
    """Train and test return, as means over the runs and their agents."""
    steps = scored_steps(runs)
    returns = []
    for run in runs:
        for rows in run.agents.values():
            returns.append([final_return(rows, steps, split) for split in SPLITS])
    return np.mean(returns, axis=0)


def judge(runs: list[Run], baseline: list[Run]) -> Verdict:
    """For one method's runs of one game. `baseline` holds PPO's runs of the full length."""
    if not all(map(is_comparable, runs)):
        return Verdict(Outcome.NOT_JUDGED, ["the published curves are for another task"])
    if not all(map(is_full, runs)):
        return Verdict(Outcome.UNFINISHED, ["too short to judge"])
    if not baseline:
        return Verdict(Outcome.UNFINISHED, ["PPO has no run of the full length"])
    if runs[0].method == "ppo":
        return Verdict(Outcome.NOT_JUDGED, ["the baseline"])

    lead = finals(runs) - finals(baseline)
    if (lead >= needed_lead(runs[0].game)).all():
        return Verdict(Outcome.PASSES, ["shows the gain"])
    return Verdict(Outcome.FAILS, ["does not show the gain"])


def table_rows(runs: list[Run]) -> list[list[str]]:
    """For one game. A method that has runs of the full length is shown by those alone."""
    full = group(filter(is_full, runs), lambda run: run.method)
    rows = []
    for method, own in group(runs, lambda run: run.method).items():
        shown = full.get(method, own)
        verdict = judge(shown, full.get("ppo", []))
        fallen = [run for run in shown if run.collapse]
        if fallen:
            verdict.reasons.append(f"{count(len(fallen), 'run')} ended far below the best")
        returns = map(return_text, finals(shown))
        rows.append([shown[0].game, method, str(len(shown)), f"{scored_steps(shown):,}", *returns, str(verdict)])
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


def draw_panel(ax: Axes, table: pd.DataFrame, game: str, split: str) -> dict[str, Any]:
    """Returns its lines, for the legend."""
    colours = assign_colours(list(table["method"].unique()))
    keys = {}
    for (method, _, _), rows in table[table["env_id"] == game].groupby(["method", "seed", "agent"], sort=False):
        [keys[method]] = ax.plot(rows["global_step"], rows[split], ".-", color=colours[method], label=method)

    theirs = PUBLISHED[(PUBLISHED["env_id"] == game) & (PUBLISHED["split"] == split)]
    theirs = theirs[theirs["step_millions"] <= STEPS.get(game, 0) / 1e6]
    for name, rows in theirs.groupby("method"):
        label = f"published: {name}"
        steps = 1e6 * rows["step_millions"]
        [keys[label]] = ax.plot(steps, rows["mean_return"], LINES[str(name)], color="grey", markersize=3, label=label)

    ax.set(title=f"{game}, {split} levels", xlabel="steps an agent")
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    return keys


def draw(table: pd.DataFrame) -> Figure:
    games = list(table["env_id"].unique())
    figure = Figure(figsize=(10, 0.5 + 3.2 * len(games)), layout="constrained")
    keys: dict[str, Any] = {}
    for game, axes in zip(games, figure.subplots(len(games), 2, sharey="row", squeeze=False)):
        axes[0].set_ylabel("return")
        for split, ax in zip(SPLITS, axes):
            keys |= draw_panel(ax, table, game, split)

    add_legend(figure, keys)
    figure.suptitle(f"Our runs, of up to {table['global_step'].max():,} steps: a line for each seed and agent")
    return figure


def write_report(folders: Folders, out: Path) -> bool:
    """evidence.md, .csv, .png and .pdf, for all the runs that `out` holds. Either verdict is a result."""
    runs, errors = find_runs(out / "runs")
    runs = [run for run in runs if run.steps]
    require(runs, "\n".join([f"no run in {out / 'runs'} has finished an iteration", *errors]))
    runs.sort(key=lambda run: (run.game, method_order(run.method), run.seed))

    table = curves(runs)
    save_figure(draw(table), out / "evidence")
    table["method"] = table["method"].map(spreadsheet)
    table.to_csv(out / "evidence.csv", index=False, float_format="%.3f")

    rows = [["game", "method", "seeds", "steps", *SPLITS, "verdict"]]
    for own in group(runs, lambda run: run.game).values():
        rows += table_rows(own)
    notes = errors + [warning for run in runs for warning in run.warnings]
    page = ["# Evidence", RULE, markdown_table(rows), "![Our runs over published curves](evidence.png)"]
    page += map(markdown, notes)
    (out / "evidence.md").write_text("\n\n".join(page) + "\n", encoding="utf-8")
    print(markdown_table(rows))
    print(f"Report: {out / 'evidence.md'}")
    return True
