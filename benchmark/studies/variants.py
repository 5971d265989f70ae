"""A variant is one curve of a study: a method on a task, over several seeds. This finds its runs, and scores them."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmark.analysis.curves import Log, bin_means, fill_gaps, final_return, last_step, read_metrics, whole_run_mean
from benchmark.analysis.markup import markdown_table
from benchmark.analysis.plotting import COLORS, draw_band, panels, save_figure

DELTAS = (0.002, 0.01, 0.04, 0.15, 0.6)  # equal δ is not an equal step, so each method takes its best of these
BINS = 20


@dataclass(frozen=True)
class Variant:
    label: str
    env_id: str
    name: str  # of its folder. Studies that need the same run share it
    flags: str
    steps: int
    our_steps: int  # those of our own methods on this task, and of every run that chooses δ
    seeds: int
    panel: str
    samples: int = 512  # in an iteration
    is_baseline: bool = False  # one of Stable-Baselines3, which sb3.py trains
    first_seed: int = 1
    tuning_seeds: int = 0  # if any, δ is still to be chosen, on this many other seeds
    delta: float | None = None

    def with_delta(self, delta: float) -> "Variant":
        flags = f"{self.flags} --delta {delta}"
        return replace(self, name=f"{self.name}-delta{delta}", flags=flags, tuning_seeds=0, delta=delta)

    def trials(self) -> list["Variant"]:
        """The runs that choose δ."""
        on_other_seeds = replace(self, first_seed=101, seeds=self.tuning_seeds, steps=self.our_steps)
        return [on_other_seeds.with_delta(delta) for delta in DELTAS] if self.tuning_seeds else []

    def at_best_delta(self, out: Path) -> "Variant":
        """The δ with the best whole-run mean and no seed diverged, the smallest of a tie. Unchanged until all end."""
        trials = pd.DataFrame([trial.score(out) for trial in self.trials()])
        if trials.empty or (trials["seeds"] + trials["diverged"] < self.tuning_seeds).any():
            return self
        means = trials["whole_run_mean"].where(trials["diverged"] == 0).fillna(-math.inf)
        return self.with_delta(DELTAS[means.argmax()])

    def run_dirs(self, out: Path) -> dict[int, Path]:
        """By seed. There are none until δ is chosen."""
        seeds = [] if self.tuning_seeds else range(self.first_seed, self.first_seed + self.seeds)
        return {seed: out / "runs" / self.env_id.rpartition(":")[2] / self.name / f"seed{seed}" for seed in seeds}

    def finished_logs(self, out: Path) -> list[Log]:
        logs = [read_metrics(path) for run_dir in self.run_dirs(out).values() for path in run_dir.glob("metrics.csv")]
        return [log for log in logs if log["global_step"].max(initial=0) >= last_step(self.steps, self.samples)]

    def score(self, out: Path) -> dict[str, Any]:
        """A row of a study's CSV, over the seeds that have finished."""
        logs = self.finished_logs(out)
        configs = [path for run_dir in self.run_dirs(out).values() for path in run_dir.glob("config.json")]
        edges = np.linspace(0, self.steps, BINS + 1)
        finals = pd.Series([final_return(log, self.steps) for log in logs], dtype=float)
        whole_run = pd.Series([whole_run_mean(bin_means(log, edges)) for log in logs], dtype=float)
        starts = [np.array_split(log["common_distance"], 10)[0] for log in logs if "common_distance" in log]
        moved = [pd.Series(start).mean() for start in starts]  # which skips empty cells
        earlier = [final_return(log, self.our_steps) for log in logs if self.our_steps < self.steps]

        row = {"task": self.panel, "method": self.label, "steps": self.steps, "seeds": len(logs)}
        row["diverged"] = sum("diverged" in json.loads(path.read_bytes()) for path in configs)
        row |= {f"final_{name}": finals.agg(name, skipna=False) for name in ("median", "min", "max", "mean")}
        row |= {"final_se": finals.sem(skipna=False), "whole_run_mean": whole_run.mean(skipna=False)}
        row["whole_run_se"] = whole_run.sem(skipna=False)
        row["cpu_seconds"] = pd.Series([log["cpu_seconds"][-1] for log in logs], dtype=float).median()
        row |= {"moved": pd.Series(moved, dtype=float).mean(), "delta": self.delta}
        return row | {"median_at_our_length": pd.Series(earlier, dtype=float).median(skipna=False)}


def variants_of(tasks: dict[str, int], methods: dict[str, str], flags: str = "", **fields: Any) -> Iterator[Variant]:
    """Those of one group in studies.yaml. Its `flags` go to every method, and `samples` selects Algorithm 1."""
    suffix = ""
    if "samples" in fields:
        suffix = f"-{fields['samples']}"
        flags = f"--advantage gae --num-envs 1 --num-steps {fields['samples']} {flags}"
    for env_id, our_steps in tasks.items():
        steps = 3 * our_steps if fields.get("is_baseline") else our_steps
        own_fields: dict[str, Any] = {"panel": env_id} | fields
        for label, own in methods.items():
            name = "-".join(own.split()[::2]) + suffix  # the values, without their flags' names
            yield Variant(label, env_id, name, f"--algo {own} {flags}", steps, our_steps, **own_fields)


def draw(variants: list[Variant], out: Path, name: str) -> None:
    titles = list(dict.fromkeys(variant.panel for variant in variants))
    methods = list(dict.fromkeys(variant.label.removesuffix(", on-policy") for variant in variants))
    figure = panels(titles, "return", most=3)
    for variant in variants:
        edges = np.linspace(0, variant.steps, BINS + 1)
        curves = [fill_gaps(bin_means(log, edges)) for log in variant.finished_logs(out)]
        method = variant.label.removesuffix(", on-policy")
        line = "--" if method == "SPO" else "-"  # WPO's curve often lies under SPO's
        style = {"color": COLORS[methods.index(method)], "linestyle": line if method == variant.label else ":"}
        if curves:
            ax = figure.axes[titles.index(variant.panel)]
            draw_band(ax, edges[1:], [np.array(curves)], label=variant.label, **style)
    save_figure(figure, out / name)


def write_scores(variants: list[Variant], out: Path, name: str) -> str:
    """Writes them as CSV, and returns them as a Markdown table."""
    scores = pd.DataFrame([variant.score(out) for variant in variants])
    scores.to_csv(out / f"{name}.csv", index=False, float_format="%.6g")
    scores["seeds"] = [f"{done} of {variant.seeds}" for done, variant in zip(scores["seeds"], variants)]
    cells = scores.dropna(axis=1, how="all").map(lambda x: f"{x:.4g}" if isinstance(x, float) else str(x), "ignore")
    cells.columns = cells.columns.str.replace("_", " ")
    return markdown_table(cells.fillna("").set_index("task").rename_axis(columns="task"))
