"""The maze study's tables. Each takes a frame with a row for each run, whose label names its method and its maze."""

import numpy as np
import pandas as pd

from benchmark.analysis.curves import bin_returns
from benchmark.analysis.intervals import student
from benchmark.analysis.markup import markdown_table
from benchmark.sweeps.presets import HARMLESS_MAZE, MAZE, PLAIN_MAZE

SUFFIXES = {MAZE: "", PLAIN_MAZE: ", no backgrounds", HARMLESS_MAZE: ", red cells pay 0"}  # of a label
HARMLESS = SUFFIXES[HARMLESS_MAZE]
STABLE_SHARE = 0.8  # of its best tenth, below which a stable run never falls again


def values(runs: pd.DataFrame, label: str, column: str) -> np.ndarray:
    return runs.loc[runs["label"] == label, column].to_numpy()


def mean(runs: pd.DataFrame, label: str, column: str, digits: int = 2) -> str:
    return student(values(runs, label, column)).text(digits)


def excess(runs: pd.DataFrame, label: str, baseline: str, column: str, digits: int = 2) -> str:
    if label == baseline:
        return "itself"
    return student(values(runs, label, column), values(runs, baseline, column)).text(digits)


def returns_table(runs: pd.DataFrame) -> str:
    rows = [["method", "seeds", "train", "unseen", "unseen, less ppo's", "less dualadv's", "CPU seconds"]]
    for label in runs["label"].unique():
        seconds = values(runs, label, "cpu_seconds")
        seeds = str(len(seconds))
        collapsed = values(runs, label, "collapsed").sum()
        if collapsed:
            seeds += f" ({collapsed} ended far below their best)"

        suffix = HARMLESS if label.endswith(HARMLESS) else ""  # that maze's returns have another scale
        returns = [mean(runs, label, split) for split in ("train", "unseen")]
        leads = [excess(runs, label, baseline + suffix, "unseen") for baseline in ("ppo", "dualadv")]
        rows.append([label, seeds, *returns, *leads, f"{np.median(seconds):.0f}"])
    return markdown_table(rows)


def swaps_table(runs: pd.DataFrame) -> str:
    rows = [["method", "KL", "less dualadv's", "mass moved", "less dualadv's"]]
    for label in runs.loc[runs["swap_kl"].notna() & (runs["env_id"] == MAZE), "label"].unique():
        row = [label]
        for column in ("swap_kl", "swap_mass"):
            row += [mean(runs, label, column, 3), excess(runs, label, "dualadv", column, 3)]
        rows.append(row)
    return markdown_table(rows)


def shifts_table(runs: pd.DataFrame, unit: str) -> str:
    background = f"background_{unit}"
    red = f"red_{unit}"
    rows = [["method", "background", "less ppo's", "red cells at −1", "at 0", "at 0, less at −1", "goal"]]
    for label in runs.loc[runs["env_id"] == MAZE, "label"].unique():
        row = [label, mean(runs, label, background), excess(runs, label, "ppo", background)]
        row += [mean(runs, label, red), mean(runs, label + HARMLESS, red), excess(runs, label + HARMLESS, label, red)]
        row += [mean(runs, label, f"goal_{unit}")]
        rows.append(row)
    return markdown_table(rows)


def lowest_after_best(rows: pd.DataFrame) -> tuple[float, float]:
    """One agent's train return in its best tenth of the run, and in its worst tenth from then on."""
    tenths = bin_returns(rows, np.linspace(0, rows["global_step"].max(), 11))
    return np.nanmax(tenths), np.nanmin(tenths[np.nanargmax(tenths) :])


def stability_table(logs: dict[int, pd.DataFrame], steps_per_update: float) -> str:
    """`logs` are by seed."""
    table = [["seed", "agent", "gradient steps", "best tenth", "worst tenth after it", "verdict"]]
    for seed, log in logs.items():
        for agent, rows in log.groupby("agent"):
            best, worst = lowest_after_best(rows)
            updates = rows["global_step"].max() / steps_per_update
            verdict = "stable" if worst >= STABLE_SHARE * best else "unstable"
            table.append([str(seed), f"{agent:.0f}", f"{updates:,.0f}", f"{best:.2f}", f"{worst:.2f}", verdict])
    return markdown_table(table)
