"""Measure the maze study's runs, and write its page. docs/results.md has the pass marks."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmark.analysis.comparison import Case
from benchmark.analysis.curves import bin_returns, read_metrics
from benchmark.analysis.intervals import student
from benchmark.analysis.markup import markdown, markdown_table, spreadsheet
from benchmark.analysis.plotting import save_figure
from benchmark.evaluation.evaluation import as_policy, task_of
from benchmark.evaluation.saved import load_policies
from benchmark.maze import pictures
from benchmark.studies.maze.measures import EPISODES, measure, swaps
from benchmark.sweeps.folders import has_collapsed
from benchmark.sweeps.presets import HARMLESS_MAZE, MAZE, PLAIN_MAZE
from ppo_procgen import RunError, read_run, require

SUFFIXES = {MAZE: "", PLAIN_MAZE: ", no backgrounds", HARMLESS_MAZE: ", red cells pay 0"}
LONG_METHOD, STABLE_SHARE = "dualadv-long", 0.8


def networks_of(folder: Path) -> list[Any]:
    """The sweep has just trained them, with scripts that its user named."""
    return [policy.network for policy in load_policies(folder, read_run(folder), trust=True)]


def measure_run(folder: Path) -> dict[str, float]:
    """The mean over the run's agents, which are not independent. Raises RunError for an unfinished run."""
    state, collapsed = read_run(folder), has_collapsed(folder)
    own, task, networks = state["config"]["settings"], task_of(state), networks_of(folder)
    left = own["total_timesteps"] - state["global_step"]
    require(collapsed or left < own["num_envs"] * own["num_steps"], f"it has {left:,} steps to go")
    means = pd.DataFrame([measure(as_policy(network), task) for network in networks]).mean().to_dict()
    means |= swaps(networks, task.env_id) if len(networks) == 2 else {}
    return {
        "steps": state["global_step"],
        "collapsed": int(collapsed),
        "cpu_seconds": round(state["cpu_seconds"]),
        **means,
    }


def values(runs: pd.DataFrame, label: str, column: str) -> np.ndarray:
    return runs.loc[runs["label"] == label, column].to_numpy()


def excess(runs: pd.DataFrame, label: str, baseline: str, column: str, digits: int = 2) -> str:
    own, theirs = values(runs, label, column), values(runs, baseline, column)
    return "–" if label == baseline else student(own, theirs).text(digits)


def returns_table(runs: pd.DataFrame) -> str:
    rows = [["method", "seeds", "train", "unseen", "unseen, less ppo's", "less dualadv's", "CPU seconds"]]
    for label in runs["label"].unique():
        cells = [student(values(runs, label, split)).text() for split in ("train", "unseen")]
        suffix = SUFFIXES[HARMLESS_MAZE] * label.endswith(SUFFIXES[HARMLESS_MAZE])  # its returns have another scale
        cells += [excess(runs, label, baseline + suffix, "unseen") for baseline in ("ppo", "dualadv")]
        seconds = values(runs, label, "cpu_seconds")
        note = f" ({collapsed} collapsed)" if (collapsed := values(runs, label, "collapsed").sum()) else ""
        rows.append([label, f"{len(seconds)}{note}", *cells, f"{np.median(seconds):.0f}"])
    return markdown_table(rows)


def swaps_table(runs: pd.DataFrame) -> str:
    rows = [["method", "KL", "less dualadv's", "mass moved", "less dualadv's"]]
    for label in runs.loc[runs["swap_kl"].notna() & (runs["env_id"] == MAZE), "label"].unique():
        rows.append([label])
        for column in ("swap_kl", "swap_mass"):
            rows[-1] += [student(values(runs, label, column)).text(3), excess(runs, label, "dualadv", column, 3)]
    return markdown_table(rows)


def shifts_table(runs: pd.DataFrame, unit: str) -> str:
    rows = [["method", "background", "less ppo's", "red cells at −1", "at 0", "at 0, less at −1", "goal"]]
    for label in runs.loc[runs["env_id"] == MAZE, "label"].unique():
        harmless, background, red = label + SUFFIXES[HARMLESS_MAZE], f"background_{unit}", f"red_{unit}"
        cells = [student(values(runs, label, background)).text(), excess(runs, label, "ppo", background)]
        cells += [student(values(runs, name, red)).text() for name in (label, harmless)]
        cells += [excess(runs, harmless, label, red), student(values(runs, label, f"goal_{unit}")).text()]
        rows.append([label, *cells])
    return markdown_table(rows)


def lowest_after_best(rows: pd.DataFrame) -> tuple[float, float]:
    """One agent's train return in its best tenth of the run, and in its worst tenth from then on."""
    tenths = bin_returns(rows, np.linspace(0, rows["global_step"].max(), 11))
    return np.nanmax(tenths), np.nanmin(tenths[np.nanargmax(tenths) :])


def stability_section(folders: dict[int, Path], out: Path) -> list[str]:
    logs = {seed: read_metrics(folder / "metrics.csv") for seed, folder in folders.items()}
    own = json.loads((next(iter(folders.values())) / "config.json").read_bytes())["settings"]
    steps_per_update = own["num_envs"] * own["num_steps"] / (own["num_minibatches"] * own["update_epochs"])
    save_figure(pictures.stability_figure(logs, steps_per_update), out / "stability")
    table = [["seed", "agent", "gradient steps", "best tenth", "worst tenth after it", "verdict"]]
    for seed, log in logs.items():
        for agent, rows in log.groupby("agent"):
            (best, worst), updates = lowest_after_best(rows), rows["global_step"].max() / steps_per_update
            verdict = "stable" if worst >= STABLE_SHARE * best else "unstable"
            table.append([str(seed), f"{agent:.0f}", f"{updates:,.0f}", f"{best:.2f}", f"{worst:.2f}", verdict])
    return [f"## Stability of {LONG_METHOD}", "![Curves of the long runs](stability.png)", markdown_table(table)]


def write_report(folders: dict[Case, Path], out: Path) -> Path:
    rows: list[dict[str, Any]] = []
    page = ["# The maze", f"{EPISODES:,} episodes a network, with 95% t intervals over seeds. A maze is not Procgen."]
    for (method, env_id, seed), folder in folders.items():
        try:
            if env_id not in SUFFIXES:
                raise RunError("it is not one of the mazes. report.py takes any env")
            case = {"label": method + SUFFIXES[env_id], "method": method, "env_id": env_id, "seed": seed}
            rows.append(case | measure_run(folder) | {"folder": folder})
        except RunError as error:
            print(warning := f"warning: {method} on {env_id}, seed {seed}, is left out: {error}", file=sys.stderr)
            page.append(markdown(warning))
    if not rows:
        sys.exit(f"error: {out} holds no finished maze run")
    runs = pd.DataFrame(rows)
    stored = runs.drop(columns=["label", "folder"]).assign(method=runs["method"].map(spreadsheet))
    stored.to_csv(out / "maze.csv", index=False, float_format="%.4f")
    print(table := returns_table(runs))
    page += ["## Returns", table]
    if len(shown := runs[(runs["env_id"] != HARMLESS_MAZE) & (runs["method"] != LONG_METHOD)]):
        paths = shown.groupby("label")["folder"]
        logs = {str(label): [read_metrics(folder / "metrics.csv") for folder in own] for label, own in paths}
        save_figure(pictures.returns_figure(shown, logs), out / "returns")
        page.append("![Returns](returns.png)")
    if len(pair := shown[shown["env_id"] == MAZE].drop_duplicates("label").head(2)):
        policies = {label: as_policy(networks_of(folder)[0]) for label, folder in zip(pair["label"], pair["folder"])}
        (out / "agents.gif").write_bytes(pictures.side_by_side(policies))
        page.append("![The first two methods on unseen levels](agents.gif)")
    if "swap_kl" in runs:
        page += ["## How far each encoder moves the opponent's policy", swaps_table(runs)]
    page += ["## Shifts: KL, in nats", shifts_table(runs, "kl"), "## Shifts: mass moved", shifts_table(runs, "mass")]
    if (runs["env_id"] == HARMLESS_MAZE).any():
        save_figure(pictures.shifts_figure(runs), out / "shifts")
        page.append("![Shifts under both rewards](shifts.png)")
    if len(long := runs[runs["method"] == LONG_METHOD]):
        page += stability_section(dict(zip(long["seed"], long["folder"])), out)
    (out / "report.md").write_text("\n\n".join(page) + "\n", encoding="utf-8")
    return out / "report.md"
