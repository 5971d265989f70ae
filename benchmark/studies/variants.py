"""A variant is one curve of a study: a method on a task, over several seeds. This finds its runs, and scores them."""

import json
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmark.analysis.curves import bin_returns, final_return, last_step, read_metrics, whole_run_mean

DELTAS = (0.002, 0.01, 0.04, 0.15, 0.6)  # equal δ is not an equal step, so each method takes its best of these
BINS = 20


@dataclass(frozen=True)
class Variant:
    label: str
    env_id: str
    name: str  # of its folder. Studies that need the same run share it
    flags: tuple[str, ...]
    steps: int
    our_steps: int  # those of our own methods on this task, and of every run that chooses δ
    panel: str
    seeds: int
    samples: int = 512  # in an iteration
    is_baseline: bool = False  # one of Stable-Baselines3, which sb3.py trains
    first_seed: int = 1
    tuning_seeds: int = 0  # if any, δ is still to be chosen, on this many other seeds
    delta: float | None = None

    def with_delta(self, delta: float) -> "Variant":
        flags = (*self.flags, "--delta", str(delta))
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
        folder = out / "runs" / self.env_id.rpartition(":")[2] / self.name
        seeds = [] if self.tuning_seeds else range(self.first_seed, self.first_seed + self.seeds)
        return {seed: folder / f"seed{seed}" for seed in seeds}

    def finished_logs(self, out: Path) -> list[pd.DataFrame]:
        paths = [run_dir / "metrics.csv" for run_dir in self.run_dirs(out).values()]
        logs = [read_metrics(path) for path in paths if path.exists()]
        return [log for log in logs if log["global_step"].max() >= last_step(self.steps, self.samples)]

    def score(self, out: Path) -> dict[str, Any]:
        """A row of a study's CSV, over the seeds that have finished."""
        logs = self.finished_logs(out)
        configs = [run_dir / "config.json" for run_dir in self.run_dirs(out).values()]
        edges = np.linspace(0, self.steps, BINS + 1)
        finals = pd.Series([final_return(log, self.steps) for log in logs], dtype=float)
        whole_run = pd.Series([whole_run_mean(bin_returns(log, edges)) for log in logs], dtype=float)
        starts = [log.head(math.ceil(len(log) / 10)) for log in logs if "common_distance" in log]
        earlier = [final_return(log, self.our_steps) for log in logs if self.our_steps < self.steps]

        row = {"task": self.panel, "method": self.label, "steps": self.steps, "seeds": len(logs)}
        row["diverged"] = sum("diverged" in json.loads(path.read_bytes()) for path in configs if path.exists())
        row |= {f"final_{name}": finals.agg(name, skipna=False) for name in ("median", "min", "max", "mean")}
        return row | {
            "final_se": finals.sem(skipna=False),
            "whole_run_mean": whole_run.mean(skipna=False),
            "whole_run_se": whole_run.sem(skipna=False),
            "cpu_seconds": pd.Series([log["cpu_seconds"].iloc[-1] for log in logs], dtype=float).median(),
            "moved": pd.Series([start["common_distance"].mean() for start in starts], dtype=float).mean(),
            "delta": self.delta,
            "median_at_our_length": pd.Series(earlier, dtype=float).median(skipna=False),
        }


def variants_of(tasks: dict[str, int], methods: dict[str, str], flags: str = "", **fields: Any) -> list[Variant]:
    """Those of one group in studies.yaml. Its `flags` go to every method, and `samples` selects Algorithm 1."""
    suffix = ""
    if "samples" in fields:
        suffix = f"-{fields['samples']}"
        flags = f"--advantage gae --num-envs 1 --num-steps {fields['samples']} {flags}"

    variants = []
    for env_id, our_steps in tasks.items():
        steps = 3 * our_steps if fields.get("is_baseline") else our_steps
        for label, own in methods.items():
            name = "-".join(own.split()[::2]) + suffix  # the values, without their flags' names
            words = tuple(f"--algo {own} {flags}".split())
            own_fields: dict[str, Any] = {"panel": env_id} | fields
            variants.append(Variant(label, env_id, name, words, steps, our_steps, **own_fields))
    return variants
