"""Read a variant's runs, score them, and choose its δ."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmark.analysis.curves import bin_returns, final_return, last_step, read_metrics, whole_run_mean
from benchmark.studies.design import Variant

BINS = 20


def finished_logs(variant: Variant, out: Path) -> list[pd.DataFrame]:
    paths = [run_dir / "metrics.csv" for run_dir in variant.run_dirs(out).values()]
    logs = [read_metrics(path) for path in paths if path.exists()]
    return [log for log in logs if log["global_step"].max() >= last_step(variant.steps, variant.batch_size)]


def score(variant: Variant, out: Path) -> dict[str, Any]:
    """A row of a study's CSV, over the seeds that have finished."""
    logs = finished_logs(variant, out)
    configs = [run_dir / "config.json" for run_dir in variant.run_dirs(out).values()]
    edges = np.linspace(0, variant.steps, BINS + 1)
    finals = pd.Series([final_return(log, variant.steps) for log in logs], dtype=float)
    whole_run = pd.Series([whole_run_mean(bin_returns(log, edges)) for log in logs], dtype=float)
    starts = [log.head(math.ceil(len(log) / 10)) for log in logs if "common_distance" in log]
    earlier = []
    if variant.tuning_steps and variant.tuning_steps < variant.steps:
        earlier = [final_return(log, variant.tuning_steps) for log in logs]

    row = {"task": variant.panel, "method": variant.label, "steps": variant.steps, "seeds": len(logs)}
    row["diverged"] = sum("diverged" in json.loads(path.read_bytes()) for path in configs if path.exists())
    row |= {f"final_{name}": finals.agg(name, skipna=False) for name in ("median", "min", "max", "mean")}
    return row | {
        "final_se": finals.sem(skipna=False),
        "whole_run_mean": whole_run.mean(skipna=False),
        "whole_run_se": whole_run.sem(skipna=False),
        "cpu_seconds": pd.Series([log["cpu_seconds"].iloc[-1] for log in logs], dtype=float).median(),
        "moved": pd.Series([start["common_distance"].mean() for start in starts], dtype=float).mean(),
        "delta": variant.delta,
        "median_at_our_length": pd.Series(earlier, dtype=float).median(skipna=False),
    }


def choose_delta(variant: Variant, out: Path) -> Variant:
    """At the δ with the best whole-run mean and no seed diverged, the smallest of a tie. Unchanged until all end."""
    trials = pd.DataFrame([score(trial, out) for trial in variant.trials()])
    if trials.empty or (trials["seeds"] + trials["diverged"] < variant.tuning_seeds).any():
        return variant
    means = trials["whole_run_mean"].where(trials["diverged"] == 0).fillna(-math.inf)
    return variant.with_delta(float(trials["delta"][means.idxmax()]))
