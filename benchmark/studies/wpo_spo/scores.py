"""Read a variant's runs, score them, and choose its δ."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from benchmark.analysis.curves import final_return, read_metrics
from benchmark.analysis.wpo_spo import summarise
from benchmark.studies.wpo_spo.design import Variant


@dataclass
class Seeds:
    """What a variant's run folders hold."""

    variant: Variant
    logs: list[pd.DataFrame] = field(default_factory=list)
    """of the finished runs"""
    notes: list[str] = field(default_factory=list)
    """on each of the others, which are left out rather than averaged in"""


def read_seeds(variant: Variant, out: Path) -> Seeds:
    name = f"{variant.panel}, {variant.label}"
    if variant.tuning_seeds:
        return Seeds(variant, notes=[f"{name}: no δ yet"])

    seeds = Seeds(variant)
    for seed in variant.seed_range:
        path = variant.run_dir(out, seed) / "metrics.csv"
        try:
            log = read_metrics(path)
        except ValueError as error:
            problem = error if path.exists() else "not started"
            seeds.notes.append(f"{name}, seed {seed}: {problem}")
            continue

        steps = max(log["global_step"], default=0)
        if steps >= variant.last_step:
            seeds.logs.append(log)
        else:
            seeds.notes.append(f"{name}, seed {seed}: at step {steps:,.0f} of {variant.steps:,}")
    return seeds


def score(seeds: Seeds) -> dict[str, Any]:
    """A row of a study's CSV."""
    variant = seeds.variant
    row = {"task": variant.panel, "method": variant.label} | summarise(seeds.logs, variant.steps)
    row |= {"delta": variant.chosen_delta, "median_at_our_length": math.nan}
    if variant.tuning_steps and variant.tuning_steps < variant.steps:
        earlier = pd.Series([final_return(log, variant.tuning_steps) for log in seeds.logs], dtype=float)
        row["median_at_our_length"] = earlier.median(skipna=False)
    return row


def choose_delta(variant: Variant, out: Path) -> Variant:
    """At the δ whose trials have the best whole-run mean, the smallest of any that tie. Unchanged until they finish."""
    trials = [read_seeds(trial, out) for trial in variant.trials()]
    if not trials or any(trial.notes for trial in trials):
        return variant
    scores = pd.DataFrame(map(score, trials))
    best = scores["whole_run_mean"].fillna(-math.inf).idxmax()
    return variant.with_delta(float(scores["delta"][best]))
