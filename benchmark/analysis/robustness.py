"""What evaluate.py wrote into the run folders, as more scores: returns under each condition, and policy shifts."""

import json
import re
from collections.abc import Iterator

import pandas as pd

from benchmark.analysis import figures, tables
from benchmark.analysis.comparison import Comparison
from benchmark.analysis.intervals import estimate
from benchmark.analysis.markup import count
from benchmark.analysis.output import Output

SHIFTS = {"background": "background shift", "assets": "asset shift"}
UNITS = dict.fromkeys(SHIFTS.values(), "KL (nats)") | {"entropy": "nats"}
KEYS = ["method", "game", "seed", "condition"]


def read_agent(result: dict, agent: dict) -> Iterator[tuple]:
    """Each condition and shift, raw and normalised. An evaluation with the user's own options adds only its own."""
    is_plain = result["test_condition"] in ("unseen", "test")
    for name, raw in agent["returns"].items():
        if is_plain or name == result["test_condition"]:
            yield name, raw["value"], agent["normalised_returns"].get(name, {}).get("value")
    if is_plain:
        values = {SHIFTS[change]: shift and shift["kl"]["value"] for change, shift in agent["policy_shift"].items()}
        yield from ((name, x, x) for name, x in (values | {"entropy": agent["entropy"]["value"]}).items())


def read_evaluations(comparison: Comparison) -> pd.DataFrame:
    """A row for each run and condition, at the step at which the report scores. A run's agents are averaged."""
    rows = []
    for run in filter(lambda run: run.on_pixels, comparison.runs):
        for path in sorted(run.path.glob("evaluation*.json"), key=lambda path: path.stem):
            try:
                result = json.loads(path.read_bytes())
                if abs(result["global_step"] - comparison.steps) >= run.batch_size or run.steps < comparison.steps:
                    raise ValueError(f"it is of step {result['global_step']:,}")
                if "conditions" not in result:
                    raise ValueError("an earlier release measured it in another way, so evaluate the run again")
                for agent in filter(lambda agent: agent["game"] == run.game, result["agents"]):
                    rows += [(agent["agent"], run.method, run.game, run.seed, *x) for x in read_agent(result, agent)]
            except (ValueError, KeyError) as error:
                comparison.warnings.append(f"{run.name}/{path.name} is left out: {error}.")
    table = pd.DataFrame(rows, columns=["agent", *KEYS, "raw", "normalised"]).drop_duplicates(["agent", *KEYS])
    return table.astype({"raw": float, "normalised": float}).groupby(KEYS, sort=False).mean().reset_index()


def estimate_over(comparison: Comparison, rows: pd.DataFrame, measure: str) -> Iterator[dict]:
    """Each method's mean over the games of `rows`, but for those on which the condition gives no method a number."""
    all_games = rows["game"].nunique()
    for condition in sorted(rows["condition"].unique(), key=lambda name: (name in UNITS, name == "entropy")):
        played = rows[rows["condition"] == condition]
        games = sorted(played.dropna(subset=measure)["game"].unique())
        metric = f"{condition} ({len(games)} of {all_games} games)" if 0 < len(games) < all_games else condition
        unit = UNITS.get(condition, "return" if measure == "raw" else "normalised return")
        shared = {"condition": condition, "metric": metric, "unit": unit, "games": len(games)}
        for method in comparison.labels:
            own = played[played["method"] == method]
            samples = [own[measure][own["game"] == game].dropna().to_numpy() for game in games]
            seeds = min(map(len, samples), default=0)
            row = estimate(samples).as_row("no effect" if len(own) and own["raw"].isna().all() else "not measured")
            if 0 < seeds < comparison.scores["seed"].nunique():
                row["text"] += f" (n={seeds})"
            yield row | shared | {"method": method, "seeds": seeds}


def write_robustness(output: Output, rows: pd.DataFrame) -> list[str]:
    """The first table and the figure are normalised over games, or of the only game."""
    comparison = output.comparison
    estimates = {game: pd.DataFrame(estimate_over(comparison, own, "raw")) for game, own in rows.groupby("game")}
    titles = {game: f"Return and policy shift on {game}" for game in estimates}
    shared = rows[rows["game"].isin(comparison.shared_games)]
    if len(shared):
        normalised = {"normalised": pd.DataFrame(estimate_over(comparison, shared, "normalised"))}
        estimates = normalised | estimates if len(estimates) > 1 else estimates | normalised
        titles["normalised"] = f"Mean normalised return and policy shift over {count(shared['game'].nunique(), 'game')}"

    table = pd.concat(estimates, names=["game"]).reset_index()
    output.csv("robustness", table[["method", "game", "condition", "value", "low", "high", "seeds", "games"]], "%.6g")
    written = []
    for game, own in estimates.items():
        cells = tables.pivot(comparison, own).T.rename_axis(columns="condition")
        written.append(tables.Table(re.sub(r"\W+", "_", game), f"{titles[game]}, with 95% intervals over seeds", cells))
    figure = figures.intervals_figure(comparison, next(iter(estimates.values())))
    first, *others = output.tables("robustness", written)
    return [first, output.figure("robustness", figure, written[0].title), *others]
