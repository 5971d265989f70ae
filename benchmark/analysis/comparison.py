"""Score runs on equal terms: the numbers behind every figure and table of a report."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from benchmark.analysis import equal_terms
from benchmark.analysis.colours import assign_colours
from benchmark.analysis.curves import SPLITS, bin_returns, final_return, whole_run_mean
from benchmark.analysis.equal_terms import Case
from benchmark.analysis.markup import count, listed
from benchmark.analysis.methods import (
    choose_methods,
    fill_missing_settings,
    find_method,
    find_ppo,
    method_order,
    separate_settings,
)
from benchmark.analysis.published import RANGES, score_range
from benchmark.analysis.runs import Run, group
from benchmark.analysis.tasks import Protocol, describe, have_one_scale

MAX_BINS = 100
MEASURES = ("final", "whole_run")
GAP = "gap"  # train return less test return. It is scored like a third split
VERBS = {"train": "trained", "test": "tested"}

# What a table says in place of a number, and what that means.
NO_RUNS = "no runs"
NO_EPISODES = "no episodes"
NOT_COMPARABLE = "not comparable"
TWO_SCALES = "two scales"
REASONS = {
    NO_RUNS: "the method has no run on a game",
    NO_EPISODES: "no episode ended in the steps that are scored",
    NOT_COMPARABLE: "PLR's train return is over the levels that it chose, so neither that nor its gap is shown",
    TWO_SCALES: "the training and test tasks have different ranges of return, so there is no gap",
}


@dataclass
class Selection:
    """What to compare. Whatever is left empty, the runs decide."""

    steps: int | None = None
    methods: tuple[str, ...] = ()
    games: tuple[str, ...] = ()
    rename: dict[str, str] = field(default_factory=dict)
    baseline: str | None = None


@dataclass(frozen=True)
class Series:
    """A curve in a figure, or a column in a table."""

    label: str
    method: str
    agent: int


@dataclass
class Comparison:
    runs: list[Run]
    edges: np.ndarray
    """of the equal bins into which each run's steps are cut"""
    names: dict[str, str]
    """the methods in their order, each with the name that its runs gave it"""
    colours: dict[str, str]
    baseline: str | None
    scores: pd.DataFrame
    """a row for each method, game, seed, agent and split, as score() makes them"""
    warnings: list[str]

    @property
    def steps(self) -> int:
        """Every run is scored on its first this many."""
        return round(self.edges[-1])

    @property
    def methods(self) -> list[str]:
        return list(self.names)

    @cached_property
    def games(self) -> list[str]:
        return sorted({run.game for run in self.runs})

    @cached_property
    def shared_games(self) -> list[str]:
        """Those that every method has and that can be normalised. Aggregates use only these."""
        games = []
        for game, runs in group(self.runs, lambda run: run.game).items():
            has_every_method = {run.method for run in runs} == set(self.methods)
            if has_every_method and all(score_range(run.tasks[split]) for run in runs for split in SPLITS):
                games.append(game)
        return sorted(games)

    def runs_of(self, method: str) -> list[Run]:
        return [run for run in self.runs if run.method == method]

    def tasks_differ(self, split: str) -> bool:
        """Whether the methods' returns are from different tasks, so that they cannot be ranked."""
        splits = SPLITS if split == GAP else [split]
        return any(equal_terms.tasks_differ(self.runs, side) for side in splits)

    def follows(self, protocol: Protocol, runs: list[Run]) -> bool:
        """Whether these runs have exactly its tasks, and are scored at its length to within an iteration."""
        iteration = max(rows["global_step"].iloc[0] for run in self.runs for rows in run.agents.values())
        has_its_length = abs(self.steps - protocol.steps) < iteration
        return has_its_length and all(protocol.has_tasks_of(run.tasks) and run.is_from_scratch for run in runs)

    @cached_property
    def labels(self) -> dict[str, str]:
        """Each method's name, with its own task on a side where the methods' tasks differ."""
        splits = [split for split in VERBS if self.tasks_differ(split)]
        labels = {}
        for method in self.methods:
            tasks = ", ".join(played(self.runs_of(method), split) for split in splits)
            labels[method] = f"{method} ({tasks})" if tasks else method
        return labels

    @cached_property
    def protocol(self) -> str:
        """For captions: the length, the tasks that all methods share, and the seeds."""
        parts = [f"{self.steps:,} steps"]
        parts += [played(self.runs, split) for split in VERBS if not self.tasks_differ(split)]

        seeds = [len(runs) for runs in group(self.runs, lambda run: (run.method, run.game)).values()]
        fewest = f"{min(seeds)} to " if min(seeds) < max(seeds) else ""
        return ", ".join([*parts, fewest + count(max(seeds), "seed")])

    @cached_property
    def series(self) -> list[Series]:
        series = []
        for method, label in self.labels.items():
            agents = sorted({agent for run in self.runs_of(method) for agent in run.agents})
            for agent in agents:
                suffix = f" (agent {agent})" if len(agents) > 1 else ""
                series.append(Series(label + suffix, method, agent))
        return series

    @cached_property
    def by_method_and_split(self) -> dict[Any, pd.DataFrame]:
        return dict(list(self.scores.groupby(["method", "split"])))

    def select(self, method: str, split: str, **values: Any) -> pd.DataFrame:
        """The rows of `scores` that have these values."""
        rows = self.by_method_and_split[method, split]
        for name, value in values.items():
            rows = rows[rows[name] == value]
        return rows

    def by_run(self, method: str, split: str, column: str, games: list[str]) -> list[np.ndarray]:
        """For each game, one number for each run. The agents of a run are not independent, so they are averaged."""
        rows = self.select(method, split)
        runs = rows.groupby(["game", "seed"])[column]
        means = runs.mean()[runs.count() == runs.size()]
        game_of_run = means.index.get_level_values("game")
        return [means[game_of_run == game].to_numpy() for game in games]

    def normalised(self, method: str, split: str, measure: str = "final") -> list[np.ndarray]:
        return self.by_run(method, split, f"normalised_{measure}", self.shared_games)


def played(runs: list[Run], split: str) -> str:
    """Such as "trained on 200 easy levels"."""
    tasks = sorted({describe(run.tasks[split]) for run in runs})
    return f"{VERBS[split]} on {' or '.join(tasks)}"


def why_missing(rows: pd.DataFrame) -> str:
    """One of REASONS, for rows of Comparison.scores that hold no number."""
    return rows["reason"].iloc[0] if len(rows) else NO_RUNS


def explain_missing(rows: list[list[str]]) -> str:
    """Sentences for a table's caption, on each of REASONS that its cells hold."""
    cells = {cell for row in rows for cell in row}
    text = "".join(f" {reason.capitalize()}: {meaning}." for reason, meaning in REASONS.items() if reason in cells)
    if any(re.search(r"\d \(n=\d+\)$", cell) for cell in cells):
        text += " Where only some seeds have a number, n counts them."
    return text


def score(run: Run, agent: int, split: str, edges: np.ndarray) -> dict[str, Any]:
    """One row of Comparison.scores. Each split is normalised to the range of its own task."""
    rows = run.agents[agent]
    if split == GAP:
        curve = bin_returns(rows, edges, "train") - bin_returns(rows, edges, "test")
        final = final_return(rows, edges[-1], "train") - final_return(rows, edges[-1], "test")
        low, high = score_range(run.tasks["train"]) or (np.nan, np.nan)
        zero = 0.0
    else:
        curve = bin_returns(rows, edges, split)
        final = final_return(rows, edges[-1], split)
        low, high = score_range(run.tasks[split]) or (np.nan, np.nan)
        zero = low

    reason = withheld(run, split)
    if reason:
        curve = np.full_like(curve, np.nan)
        final = np.nan

    row = {"method": run.method, "game": run.game, "seed": run.seed, "agent": agent, "split": split, "run": run.name}
    for name, value in {"curve": curve, "final": final, "whole_run": whole_run_mean(curve)}.items():
        row[name] = value
        row[f"normalised_{name}"] = (value - zero) / (high - low)
    return row | {"reason": reason or NO_EPISODES}


def withheld(run: Run, split: str) -> str | None:
    """Why this score would mislead, if it would."""
    if run.chooses_its_levels and split != "test":
        return NOT_COMPARABLE
    if split == GAP and not have_one_scale(run.tasks["train"], run.tasks["test"]):
        return TWO_SCALES
    return None


def bin_edges(runs: list[Run], steps: int) -> np.ndarray:
    """No bin is shorter than an iteration."""
    iterations = min((rows["global_step"] <= steps).sum() for run in runs for rows in run.agents.values())
    if not iterations:
        raise ValueError(f"--steps {steps:,} is less than one iteration")
    return np.linspace(0, steps, min(MAX_BINS, iterations) + 1)


def choose_games(runs: list[Run], chosen: Iterable[str]) -> list[str]:
    """In any letter case. With none chosen, all."""
    known = {run.game.lower(): run.game for run in runs}
    for game in chosen:
        if game.lower() not in known:
            raise ValueError(f"--games {game!r} is not one of the runs' games: {listed(known.values())}")
    return [known[game.lower()] for game in chosen] or list(known.values())


def choose_baseline(runs: list[Run], shown: dict[str, str], wanted: str | None) -> str | None:
    """Its name in the report. `wanted` may be that, or the name that its runs gave it."""
    if wanted is None:
        ppo = find_ppo(runs)
        return None if ppo is None else shown[ppo]
    name = find_method(wanted, [*shown, *shown.values()], "--baseline")
    return name if name in shown.values() else shown[name]


def find_empty_scores(comparison: Comparison) -> list[str]:
    warnings = []
    scores = comparison.scores
    empty = scores[scores["final"].isna() & (scores["reason"] == NO_EPISODES) & (scores["split"] != GAP)]
    for (split, never), rows in empty.groupby(["split", empty["whole_run"].isna()]):
        when = "at all" if never else "in the last tenth"
        warnings.append(f"No {split} episode ended {when}, so that score is missing, in: {listed(rows['run'])}.")

    others = set(comparison.games) - set(comparison.shared_games)
    if others and RANGES.keys() & comparison.games:
        reason = "a method has no run there, or no range of returns is published for its task"
        warnings.append(f"Normalised scores leave out {listed(others)}: {reason}.")
    return warnings


def compare(found: list[Run], selection: Selection | None = None, expected: Iterable[Case] = ()) -> Comparison:
    """`expected` holds the runs that should exist. Raises ValueError if there is nothing to compare."""
    selection = selection or Selection()
    runs = [replace(run, settings=dict(run.settings)) for run in found]
    fill_missing_settings(runs)
    warnings = separate_settings(runs)

    # Over the whole folder, oldest first, so that neither a selection nor a new method changes a colour.
    oldest_first = sorted(runs, key=lambda run: (run.started, method_order(run.method)))
    colours = assign_colours(run.method for run in oldest_first)

    shown = choose_methods(runs, selection.methods, selection.rename)
    runs = [run for run in runs if run.method in shown]
    games = choose_games(runs, selection.games)
    runs = [run for run in runs if run.game in games]
    warnings += [warning for run in runs for warning in run.warnings]

    runs = equal_terms.drop_repeats(runs, warnings)
    warnings += equal_terms.find_collapses(runs)
    runs, steps = equal_terms.equalise_lengths(runs, selection.steps, warnings)
    warnings += equal_terms.find_gaps(runs, expected)
    warnings += equal_terms.find_mismatches(runs)

    present = {run.method for run in runs}
    shown = {method: name for method, name in shown.items() if method in present}
    baseline = choose_baseline(runs, shown, selection.baseline)
    runs.sort(key=lambda run: (list(shown).index(run.method), run.game, run.seed))
    runs = [replace(run, method=shown[run.method]) for run in runs]

    edges = bin_edges(runs, steps)
    scores = [score(run, agent, split, edges) for run in runs for agent in run.agents for split in (*SPLITS, GAP)]
    comparison = Comparison(
        runs=runs,
        edges=edges,
        names={name: method for method, name in shown.items()},
        colours={name: colours[method] for method, name in shown.items()},
        baseline=baseline,
        scores=pd.DataFrame(scores),
        warnings=warnings,
    )
    warnings += find_empty_scores(comparison)
    return comparison
