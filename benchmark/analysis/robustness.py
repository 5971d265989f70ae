"""What evaluate.py wrote into the run folders, as more scores: returns under each condition, and policy shifts."""

import json
import re
from dataclasses import replace
from typing import Any

import pandas as pd

from benchmark.analysis import figures, intervals, tables
from benchmark.analysis.comparison import MEAN, Comparison
from benchmark.analysis.output import Output, Table
from benchmark.analysis.published import score_range
from benchmark.analysis.runs import Run, Task

EARLIER = r"-episodes\d+-seed\d+-at\d+(-\d+)?$"  # how the names end of the results that evaluate.py has replaced
SHIFTS = {"background": "background shift (KL)", "assets": "asset shift (KL)"}
INTRODUCTION = (
    "These are from evaluate.py, which plays each run's saved policy on whole episodes. Intervals are over seeds. A "
    "shift is the KL divergence, in nats, between the policy on a frame and on the same frame with its background, or "
    "its assets, changed. Read it with the entropy: a uniform policy (2.71 on Procgen) shifts by nothing."
)


def read_agent(result: dict[str, Any], agent: dict[str, Any], run: Run, is_plain: bool, name: str) -> list[dict]:
    """A row for each condition. An evaluation with options of the user's own adds only that condition."""
    test = result.get("test_condition", "unseen" if is_plain else name)
    if "returns" not in agent and is_plain and not run.tasks["test"].is_unlimited:
        test = "test"
    returns = agent.get("returns", {"train": agent["train_return"], test: agent["unseen_return"]})
    stored = result.get("conditions", {"train": result.get("train_task"), test: result.get("test_task")})

    rows = []
    for condition in returns.keys() if is_plain else [test]:
        task = Task(**stored[condition]) if stored[condition] else run.tasks["train"]
        low, high = score_range(replace(task, env_id=run.game) if "," in task.env_id else task)
        reason = "no effect" if condition in agent.get("unchanged", ()) else "not measured"
        value = returns[condition]["value"]
        rows.append({"split": condition, "final": value, "zero": low, "span": high - low, "reason": reason})
    if is_plain:
        values = {SHIFTS[change]: shift["kl"] for change, shift in agent["policy_shift"].items()}
        for split, found in (values | {"entropy": agent["entropy"]}).items():
            rows.append({"split": split, "final": found["value"], "zero": 0, "span": 1, "reason": "not measured"})
    return rows


def read_evaluations(comparison: Comparison, warnings: list[str]) -> pd.DataFrame:
    """A row for each run and condition, of the evaluations that were made at the step at which the report scores."""
    rows = []
    for run in comparison.runs:
        iteration = run.settings["num_envs"] * run.settings["num_steps"]
        for path in sorted(run.path.glob("evaluation*.json"), key=lambda path: path.stem):
            if re.search(EARLIER, path.stem):
                continue
            try:
                result = json.loads(path.read_bytes())
                if abs(result["global_step"] - comparison.steps) >= iteration or run.steps < comparison.steps:
                    warnings.append(f"{run.name}/{path.name} is left out: it is of step {result['global_step']:,}.")
                    continue
                for agent in result["agents"]:
                    if agent.get("game", run.game) == run.game:
                        own = read_agent(result, agent, run, path.stem == "evaluation", path.stem[len("evaluation-") :])
                        place = {"method": run.method, "game": run.game, "seed": run.seed, "agent": agent["agent"]}
                        rows += [row | place for row in own]
            except (ValueError, KeyError, TypeError) as error:
                warnings.append(f"{run.name}/{path.name} cannot be read: {error!r}")
    return pd.DataFrame(rows)


def write_robustness(comparison: Comparison, rows: pd.DataFrame, output: Output) -> list[str]:
    keys = ["method", "game", "seed", "split"]
    rows = rows.astype({"final": float}).drop_duplicates([*keys, "agent"])
    scores = rows.groupby(keys, sort=False).agg({"final": "mean", "zero": "first", "span": "first", "reason": "first"})
    scores = scores.reset_index().assign(source="measured", agent=MEAN)
    splits = sorted(scores["split"].unique(), key=[*SHIFTS.values(), "entropy"].__contains__)
    methods = [method for method in comparison.labels if method in set(scores["method"])]

    groups = {game: [game] for game in sorted(set(scores["game"]))}
    normalisable = sorted(set(comparison.shared_games) & set(groups))
    if normalisable:
        groups = {"normalised": normalisable} | groups
    records = []
    for name, games in groups.items():
        for split in splits:
            own = scores[(scores["split"] == split) & scores["game"].isin(games)]
            if name == "normalised":
                own = own.eval("final = (final - zero) / span")
            played = [game for game in games if own["final"][own["game"] == game].notna().any()] or games
            for method in methods:
                runs = own[own["method"] == method]
                samples = [runs["final"][runs["game"] == game].dropna().to_numpy() for game in played]
                found = intervals.estimate(intervals.mean_over_games, samples)
                reason = "no effect" if set(runs["reason"]) == {"no effect"} else "not measured"
                record = tables.row(comparison, method, split, name, found, reason)
                records.append(record | {"games": len(played), "seeds": min(map(len, samples))})
    estimates = pd.DataFrame(records).astype({"value": float, "low": float, "high": float})
    return write_estimates(comparison, estimates.rename(columns={"metric": "game"}), groups, output)


def write_estimates(comparison: Comparison, estimates: pd.DataFrame, groups: dict, output: Output) -> list[str]:
    """The first table and the figure are of the only game, or else normalised over games."""
    written = []
    for name in sorted(groups, key=lambda name: (name == "normalised") == (len(groups) == 2)):
        own = estimates[estimates["game"] == name]
        what = f"Return and policy shift on {name}"
        if name == "normalised":
            what = "Mean normalised return and mean policy shift over games"
            fewer = own["split"] + " (" + own["games"].astype(str) + f" of {len(groups[name])} games)"
            own = own.assign(split=own["split"].mask(own["games"] < len(groups[name]), fewer))
        seeds = own["seeds"][own["seeds"] > 0]
        text = own["text"].mask(
            own["seeds"].between(1, len({run.seed for run in comparison.runs}) - 1),
            own["text"] + " (n=" + seeds.astype(str) + ")",
        )
        cells = own.assign(text=text).pivot(index="split", columns="method", values="text")
        cells = cells.loc[own["split"].unique(), own["method"].unique()].rename(columns=comparison.labels)
        what += ", with 95% intervals over seeds"
        if not written:
            figure = figures.intervals_figure(comparison, own, "{split}")
            image = output.figure("robustness", figure, what, comparison.protocol)
        label = "robustness-" + re.sub(r"\W+", "-", name)
        written.append(Table(label, f"{what}: {comparison.caption}", cells.rename_axis(columns="condition")))

    table = estimates.rename(columns={"split": "condition"})
    output.csv("robustness", table[["method", "game", "condition", "value", "low", "high", "seeds", "games"]])
    first, *others = output.tables("robustness", written)
    return ["## Robustness", INTRODUCTION, first, image, *others]
