"""What evaluate.py wrote into the run folders, as more scores: returns under each condition, and policy shifts."""

import json
import re
from dataclasses import replace
from typing import Any

import pandas as pd

from benchmark.analysis import figures, intervals, tables
from benchmark.analysis.comparison import Comparison
from benchmark.analysis.markup import count
from benchmark.analysis.output import Output, Table
from benchmark.analysis.published import score_range
from benchmark.analysis.runs import Run, Task

EARLIER = r"-episodes\d+-seed\d+-at\d+(-\d+)?$"  # ends the name of a result that evaluate.py has since replaced
SHIFTS = {"background": "background shift", "assets": "asset shift"}
OF_THE_POLICY = [*SHIFTS.values(), "entropy"]
INTRODUCTION = (
    "These are from evaluate.py, which plays each run's saved policy on whole episodes. A shift is the KL divergence, "
    "in nats, between the policy on a frame and on the same frame with its background, or its assets, changed. Read it "
    "with the entropy: a uniform policy (2.71 on Procgen) shifts by nothing."
)


def in_todays_format(result: dict[str, Any], stem: str, run: Run) -> dict[str, Any]:
    """Format 1 has two conditions, and only its file's name says which the second is."""
    if "conditions" not in result:
        test = stem.partition("-")[2] or ("unseen" if run.tasks["test"].is_unlimited else "test")
        train_task = result.get("train_task", vars(run.tasks["train"]))
        result["conditions"] = {"train": train_task, test: result.get("test_task", train_task)}
        result["test_condition"] = test
        for agent in result["agents"]:
            agent |= {"game": run.game, "returns": {"train": agent["train_return"], test: agent["unseen_return"]}}
    return result


def read_agent(result: dict[str, Any], agent: dict[str, Any], run: Run) -> list[dict]:
    """A row for each condition and shift. An evaluation with options of the user's own adds only that condition."""
    is_plain = result["test_condition"] in ("unseen", "test")
    names = list(agent["returns"]) if is_plain else [result["test_condition"]]
    rows = []
    for name in names:
        task = Task(**result["conditions"][name])
        low, high = score_range(replace(task, env_id=run.game) if "," in task.env_id else task)
        row = {"split": name, "raw": agent["returns"][name]["value"], "zero": low, "span": high - low}
        rows.append(row | {"no_effect": name in agent.get("unchanged", ())})
    if not is_plain:
        return rows

    values = {"entropy": agent["entropy"]["value"]}
    if run.tasks["test"].distribution_mode and "unchanged" in agent:
        values |= dict.fromkeys(SHIFTS.values())  # a shift is absent if its option changes no frame
    values |= {SHIFTS[change]: shift["kl"]["value"] for change, shift in agent["policy_shift"].items()}
    for name, value in values.items():
        rows.append({"split": name, "raw": value, "zero": 0, "span": 1, "no_effect": value is None})
    return rows


def read_evaluations(comparison: Comparison) -> pd.DataFrame:
    """A row for each run, agent and condition, from the evaluations of the step at which the report scores."""
    rows = []
    for run in comparison.runs:
        paths = [path for path in run.path.glob("evaluation*.json") if not re.search(EARLIER, path.stem)]
        for path in sorted(paths, key=lambda path: path.stem):
            try:
                result = in_todays_format(json.loads(path.read_bytes()), path.stem, run)
                if abs(result["global_step"] - comparison.steps) >= run.batch_size or run.steps < comparison.steps:
                    comparison.warn(f"{run.name}/{path.name} is left out: it is of step {result['global_step']:,}.")
                    continue
                for agent in result["agents"]:
                    place = {"method": run.method, "game": run.game, "seed": run.seed, "agent": agent["agent"]}
                    if agent["game"] == run.game:
                        rows += [place | row for row in read_agent(result, agent, run)]
            except (ValueError, KeyError, TypeError) as error:
                comparison.warn(f"{run.name}/{path.name} cannot be read: {error!r}")
    return pd.DataFrame(rows)


def estimate_over(comparison: Comparison, rows: pd.DataFrame, measure: str) -> pd.DataFrame:
    """Each method's mean over the games of `rows`, but for those on which the condition gives no method a number."""
    seeds = len({run.seed for run in comparison.runs})
    records = []
    for split in sorted(rows["split"].unique(), key=lambda name: OF_THE_POLICY.count(name) + (name == "entropy")):
        of_split = rows[rows["split"] == split]
        games = of_split.dropna(subset=measure)["game"].unique()
        heading = split
        if 0 < len(games) < rows["game"].nunique():
            heading += f" ({len(games)} of {rows['game'].nunique()} games)"
        for method in comparison.labels:
            own = of_split[of_split["method"] == method]
            samples = [own[measure][own["game"] == game].dropna().to_numpy() for game in sorted(games)]
            found = intervals.estimate(intervals.mean_over_games, samples)
            missing = "no effect" if len(own) and own["no_effect"].all() else "not measured"
            record = tables.row(comparison, method, split, heading, found, missing)
            record |= {"seeds": min(map(len, samples), default=0), "games": len(games)}
            if 0 < record["seeds"] < seeds:
                record["text"] += f" (n={record['seeds']})"
            records.append(record)
    return pd.DataFrame(records)


def write_robustness(comparison: Comparison, rows: pd.DataFrame, output: Output) -> list[str]:
    """The first table and the figure are normalised over games, or of the only game. A run's agents are averaged."""
    keys = ["method", "game", "seed", "split"]
    rows = rows.astype({"raw": float}).drop_duplicates([*keys, "agent"]).groupby(keys, sort=False).mean().reset_index()
    rows["normalised"] = (rows["raw"] - rows["zero"]) / rows["span"]

    estimates = {game: estimate_over(comparison, own, "raw") for game, own in rows.groupby("game")}
    shared = rows[rows["game"].isin(comparison.shared_games)]
    if len(shared):
        normalised = {"normalised": estimate_over(comparison, shared, "normalised")}
        estimates = normalised | estimates if len(estimates) > 1 else estimates | normalised

    written: list[Table] = []
    for game, own in estimates.items():
        what = f"Return and policy shift on {game}"
        if game == "normalised":
            what = f"Mean normalised return and policy shift over {count(shared['game'].nunique(), 'game')}"
        what += ", with 95% intervals over seeds"
        if not written:
            units = dict.fromkeys(SHIFTS.values(), "KL (nats)") | {"entropy": "nats"}
            own["unit"] = own["split"].map(units).fillna("normalised return" if game == "normalised" else "return")
            figure = figures.intervals_figure(comparison, own, "{metric}")
            image = output.figure("robustness", figure, what, comparison.protocol)
        cells = tables.pivot(comparison, own, own["metric"]).T.rename_axis(columns="condition")
        written.append(Table("robustness-" + re.sub(r"\W+", "-", game), f"{what}: {comparison.caption}", cells))

    table = pd.concat(estimates, names=["game"]).reset_index().rename(columns={"split": "condition"})
    output.csv("robustness", table[["method", "game", "condition", "value", "low", "high", "seeds", "games"]], "%.6g")
    first, *others = output.tables("robustness", written)
    return ["## Robustness", INTRODUCTION, first, image, *others]
