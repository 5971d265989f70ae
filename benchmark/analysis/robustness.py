"""What evaluate.py wrote into the run folders, as more scores: returns under each condition, and policy shifts."""

import json
import re
from collections.abc import Iterator
from typing import Any

import pandas as pd

from benchmark.analysis import figures, intervals, tables
from benchmark.analysis.comparison import Comparison
from benchmark.analysis.markup import count
from benchmark.analysis.output import Output, Table

SHIFTS = {"background": "background shift", "assets": "asset shift"}
UNITS = dict.fromkeys(SHIFTS.values(), "KL (nats)") | {"entropy": "nats"}
INTRODUCTION = (
    "These are from evaluate.py, which plays each run's saved policy on whole episodes. A shift is the KL divergence, "
    "in nats, between the policy on a frame and on the same frame with its background, or its assets, changed. Read it "
    "with the entropy: a uniform policy (2.71 on Procgen) shifts by nothing."
)


def read_agent(result: dict[str, Any], agent: dict[str, Any]) -> Iterator[dict]:
    """A row for each condition and shift. An evaluation with options of the user's own adds only that condition."""
    is_plain = result["test_condition"] in ("unseen", "test")
    conditions = agent["returns"] if is_plain else [result["test_condition"]]
    for name in conditions:
        normalised = agent["normalised_returns"].get(name, {}).get("value")
        yield {"condition": name, "raw": agent["returns"][name]["value"], "normalised": normalised}
    if is_plain:
        values = {SHIFTS[change]: shift and shift["kl"]["value"] for change, shift in agent["policy_shift"].items()}
        for name, value in (values | {"entropy": agent["entropy"]["value"]}).items():
            yield {"condition": name, "raw": value, "normalised": value}


def read_evaluations(comparison: Comparison) -> pd.DataFrame:
    """A row for each run, agent and condition, from the evaluations of the step at which the report scores."""
    rows = []
    for run in comparison.runs:
        for path in sorted(run.path.glob("evaluation*.json") if run.on_pixels else [], key=lambda path: path.stem):
            try:
                result = json.loads(path.read_bytes())
                if abs(result["global_step"] - comparison.steps) >= run.batch_size or run.steps < comparison.steps:
                    raise ValueError(f"it is of step {result['global_step']:,}")
                if "conditions" not in result:
                    raise ValueError("an earlier release measured it in another way, so evaluate the run again")
                for agent in filter(lambda agent: agent["game"] == run.game, result["agents"]):
                    place = {"method": run.method, "game": run.game, "seed": run.seed, "agent": agent["agent"]}
                    rows += [place | row for row in read_agent(result, agent)]
            except (ValueError, KeyError) as error:
                comparison.warnings.append(f"{run.name}/{path.name} is left out: {error}.")
    return pd.DataFrame(rows)


def estimate_over(comparison: Comparison, rows: pd.DataFrame, measure: str) -> Iterator[dict]:
    """Each method's mean over the games of `rows`, but for those on which the condition gives no method a number."""
    all_games = rows["game"].nunique()
    for condition in sorted(rows["condition"].unique(), key=lambda name: list(UNITS).count(name) + (name == "entropy")):
        played = rows[rows["condition"] == condition]
        games = sorted(played.dropna(subset=measure)["game"].unique())
        metric = f"{condition} ({len(games)} of {all_games} games)" if 0 < len(games) < all_games else condition
        unit = UNITS.get(condition, "return" if measure == "raw" else "normalised return")
        shared = {"condition": condition, "metric": metric, "unit": unit, "games": len(games)}
        for method in comparison.labels:
            own = played[played["method"] == method]
            samples = [own[measure][own["game"] == game].dropna().to_numpy() for game in games]
            seeds = min(map(len, samples), default=0)
            missing = "no effect" if len(own) and own["raw"].isna().all() else "not measured"
            row = intervals.estimate(intervals.mean_over_games, samples).as_row(missing)
            if 0 < seeds < comparison.scores["seed"].nunique():
                row["text"] += f" (n={seeds})"
            yield row | shared | {"method": method, "seeds": seeds}


def write_robustness(comparison: Comparison, rows: pd.DataFrame, output: Output) -> list[str]:
    """The first table and the figure are normalised over games, or of the only game. A run's agents are averaged."""
    keys = ["method", "game", "seed", "condition"]
    rows = rows.astype({"raw": float, "normalised": float}).drop_duplicates([*keys, "agent"])
    rows = rows.groupby(keys, sort=False).mean().reset_index()
    estimates = {game: pd.DataFrame(estimate_over(comparison, own, "raw")) for game, own in rows.groupby("game")}
    shared = rows[rows["game"].isin(comparison.shared_games)]
    if len(shared):
        normalised = {"normalised": pd.DataFrame(estimate_over(comparison, shared, "normalised"))}
        estimates = normalised | estimates if len(estimates) > 1 else estimates | normalised

    written: list[Table] = []
    for game, own in estimates.items():
        what = f"Return and policy shift on {game}, with 95% intervals over seeds"
        if game == "normalised":
            games = count(shared["game"].nunique(), "game")
            what = f"Mean normalised return and policy shift over {games}, with 95% intervals over seeds"
        if not written:
            image = output.figure("robustness", figures.intervals_figure(comparison, own), what, comparison.protocol)
        cells = tables.pivot(comparison, own).T.rename_axis(columns="condition")
        written.append(Table(re.sub(r"\W+", "_", game), f"{what}: {comparison.caption}", cells))

    table = pd.concat(estimates, names=["game"]).reset_index()
    output.csv("robustness", table[["method", "game", "condition", "value", "low", "high", "seeds", "games"]], "%.6g")
    first, *others = output.tables("robustness", written)
    return ["## Robustness", INTRODUCTION, first, image, *others]
