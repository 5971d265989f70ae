"""Bring runs onto equal terms, say what is missing or unequal, and score them."""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from benchmark.analysis.curves import bin_returns, final_return, whole_run_mean
from benchmark.analysis.published import DAAC_EASY, PROTOCOLS, RANGES
from benchmark.analysis.runs import Run
from ppo_procgen import old_defaults

MAX_BINS = 100
SPLITS = ("test", "train")
MEASURES = ("whole_run", "final")
FIRST = ("ppo", "ppo_procgen", "daac", "daac_procgen", "dualadv", "ppo_dualadv_procgen")  # the paper's order
TASK_SETTINGS = ("distribution_mode", "num_levels", "start_level")

Case = tuple[str, str, int]  # method, game, seed


@dataclass
class Comparison:
    runs: list[Run]
    steps: int
    """every run is scored on its first `steps` steps"""
    edges: np.ndarray
    methods: list[str]
    games: list[str]
    shared_games: list[str]
    """those that every method has and that can be normalised; aggregates use only these"""
    scores: pd.DataFrame
    """one row per method, game, seed, agent and split, with whole_run, final, curve and the range low..high"""
    warnings: list[str]
    names: dict[str, str] = field(default_factory=dict)
    """for a method that was renamed, its name before"""

    def follows(self, protocol: str) -> bool:
        """Whether every run has the mode, levels and length of one of PROTOCOLS, to within an iteration."""
        mode, levels, steps = PROTOCOLS[protocol]
        tasks = {(run.settings["distribution_mode"], run.settings["num_levels"]) for run in self.runs}
        return (
            tasks == {(mode, levels)}
            and bool(RANGES.keys() & self.games)
            and 0.99 * steps <= self.steps <= 1.01 * steps
        )

    def protocol(self) -> str:
        """For captions."""
        tasks = {
            (f"{run.settings['distribution_mode']} mode, " * (run.game in RANGES), run.settings["num_levels"] or "all")
            for run in self.runs
        }
        levels = " or ".join(sorted(f"{mode}{levels} training level{'s' * (levels != 1)}" for mode, levels in tasks))
        return f"{levels}, {self.steps:,} steps, {self.scores['seed'].nunique()} seed(s)"

    def series(self) -> dict[str, tuple[str, int]]:
        """The label of each curve or column, with its method and agent."""
        agents = self.scores.groupby("method")["agent"].unique()
        return {
            f"{method} (agent {agent})" if len(agents[method]) > 1 else method: (method, agent)
            for method in self.methods
            for agent in sorted(agents[method])
        }

    def select(self, **values: Any) -> pd.DataFrame:
        return self.scores[(self.scores[list(values)] == pd.Series(values)).all(axis=1)]

    def normalised(self, method: str, split: str, measure: str) -> list[np.ndarray]:
        """For each shared game, one score per run: the agents of a run are not independent, so they are averaged."""
        rows = self.select(method=method, split=split)
        scaled = (rows[measure] - rows["low"]) / (rows["high"] - rows["low"])
        by_run = scaled.groupby([rows["game"], rows["seed"]]).agg(lambda agents: agents.mean(skipna=False))
        return [by_run[game].dropna().to_numpy() for game in self.shared_games]


def group(runs: Iterable[Run], key: Callable[[Run], Any]) -> dict[Any, list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return groups


def differing(runs: list[Run]) -> list[str]:
    names = dict.fromkeys(name for run in runs for name in run.settings)
    return [name for name in names if len({json.dumps(run.settings.get(name)) for run in runs}) > 1]


def fill_missing_settings(runs: list[Run]) -> None:
    """A run that is older than a flag counts as having its default, as the newer runs record it."""
    for key in (lambda run: run.method, lambda run: run.settings["algorithm"]):
        for alike in group(runs, key).values():
            for name in differing(alike):
                defaults = {json.dumps(own[name]) for run in alike if name in (own := run.config.get("defaults", {}))}
                if len(defaults) == 1 and name != "total_timesteps":
                    for run in alike:
                        run.settings.setdefault(name, json.loads(*defaults))


def separate_settings(runs: list[Run], warnings: list[str]) -> None:
    """Runs that share a name but not their settings become separate methods. DAAC's settings by game do not count."""
    for method, alike in group(runs, lambda run: run.method).items():
        names = differing(alike)
        by_game = all(not differing(part) for part in group(alike, lambda run: run.game).values())
        if by_game and all(run.settings.items() >= DAAC_EASY.get(run.game, {}).items() for run in alike):
            names = [name for name in names if name not in DAAC_EASY["bigfish"]]
        if names:
            warnings.append(f"The runs named {method} differ in {', '.join(names)}, so they are shown apart.")
            for run in alike:
                run.method += " [" + ", ".join(f"{name}={run.settings.get(name)}" for name in names) + "]"


def method_order(name: str) -> tuple:
    """The paper's methods first, then by name, with the numbers in a name taken as numbers."""
    base, parts = name.partition(" ")[0], re.split(r"((?:(?<==)-)?\d*\.?\d+(?:e[-+]?\d+)?)", name)
    return FIRST.index(base) if base in FIRST else len(FIRST), [float(x) if i % 2 else x for i, x in enumerate(parts)]


def find_method(wanted: str, methods: Iterable[str], option: str) -> str:
    methods = sorted(set(methods), key=method_order)
    if not (matches := [method for method in methods if method.lower() == wanted.lower()]):
        raise ValueError(f"{option} {wanted!r} is not one of the methods: {', '.join(methods)}")
    return wanted if wanted in matches else matches[0]


def choose_methods(runs: list[Run], chosen: Iterable[str], rename: dict[str, str]) -> dict[str, str]:
    """The name to show for each chosen method, in their order, with the name that it had. Renames the runs."""
    known = sorted({run.method for run in runs}, key=method_order)
    order = list(dict.fromkeys(find_method(name, known, "--methods") for name in chosen)) or known
    new = {find_method(old, known, "--rename"): name for old, name in rename.items()}
    if len(shown := {new.get(method, method): method for method in order}) < len(order):
        raise ValueError("--rename gives two methods one name")
    runs[:] = [run for run in runs if run.method in order]
    for run in runs:
        run.method = new.get(run.method, run.method)
    return shown


def drop_repeats(runs: list[Run], warnings: list[str]) -> list[Run]:
    """Of several runs with one seed, the longest counts, and of those the newest."""
    kept = []
    for repeats in group(runs, lambda run: (run.method, run.game, run.seed)).values():
        *others, best = sorted(repeats, key=lambda run: (run.steps, run.started, run.name))
        kept.append(best)
        for run in others:
            why = "newer" if run.steps == best.steps else "longer"
            warnings.append(f"{run.name} is left out: it repeats the seed of {best.name}, which is {why}.")
    return kept


def hold_last_returns(rows: pd.DataFrame, steps: int) -> pd.DataFrame:
    """To leave a collapsed run out would flatter its method, so the returns of its last five rows go on to `steps`."""
    size, last = rows["global_step"].min(), rows["global_step"].max()
    held = {f"{split}_return": bin_returns(rows, np.array([last - 5 * size, last]), split)[0] for split in SPLITS}
    rest = pd.DataFrame({"global_step": np.arange(last + size, steps + size, size), "agent": rows["agent"].iloc[0]})
    return pd.concat([rows, rest.assign(**held, train_episodes=1, test_episodes=1)], ignore_index=True)


def equalise_lengths(runs: list[Run], steps: int | None, warnings: list[str]) -> tuple[list[Run], int]:
    """By default the shortest run sets the length, unless it is under half the longest: then it is left out."""
    longest = max(run.steps for run in runs)
    if not longest:
        raise ValueError("no run has finished an iteration yet")
    going = [run.steps for run in runs if not run.stopped] or [longest]
    steps = steps or min(own for own in going if 2 * own >= max(going)) or longest
    if steps > longest:
        raise ValueError(f"--steps {steps:,} is more than the longest run has: {longest:,}")
    for run in runs:
        if run.stopped and run.steps < steps:
            warnings.append(f"{run.name} was stopped at its collapse, so its last returns stand for the rest.")
            run.agents = {agent: hold_last_returns(rows, steps) for agent, rows in run.agents.items()}
        elif run.steps < steps:
            warnings.append(f"{run.name} is left out: it is unfinished or too short, at {run.steps:,} steps.")
        elif run.steps < run.planned_steps and not run.stopped:
            warnings.append(f"{run.name} is unfinished: {run.steps:,} of {run.planned_steps:,} steps.")
    if cut := sum(run.steps > steps for run in runs):
        warnings.append(f"Unequal lengths: {cut} run(s) of up to {longest:,} steps are cut to {steps:,} (see --steps).")
    return [run for run in runs if run.steps >= steps], steps


def find_gaps(runs: list[Run], expected: set[Case]) -> list[str]:
    present = {(run.method, run.game, run.seed) for run in runs}
    named = {(run.method.partition(" [")[0], run.game, run.seed) for run in runs}
    grid = set(itertools.product(*(set(axis) for axis in zip(*present))))
    missing = defaultdict(list)
    for method, game, seed in sorted((grid | (expected - named)) - present):
        missing[method, game].append(str(seed))
    return [f"Missing: {method} on {game}, seed {', '.join(seeds)}." for (method, game), seeds in missing.items()]


def find_mismatches(runs: list[Run]) -> list[str]:
    warnings = []
    if names := [name for name in differing(runs) if name in TASK_SETTINGS]:
        warnings.append(f"The methods played different levels ({', '.join(names)}), so they are not comparable.")
    for script, alike in group(runs, lambda run: run.config.get("script")).items():
        methods = sorted({run.method for run in alike})
        if script and len(methods) > 1 and len(set().union(*(run.versions for run in alike))) > 1:
            warnings.append(f"{', '.join(methods)} were trained by different versions of {script}.")
    for method, alike in group(runs, lambda run: run.method).items():
        if len(set().union(*(run.versions for run in alike))) > 1:
            warnings.append(f"The runs of {method} were trained by different versions of its script.")
        for kept in {old_defaults(run.config) for run in alike} - {""}:
            warnings.append(f"Runs of {method} were begun by an earlier release, and keep its defaults: {kept}.")
        if len({tuple(run.agents) for run in alike}) > 1:
            warnings.append(f"The runs of {method} did not all log the same agents.")
    return warnings


def score(run: Run, edges: np.ndarray) -> Iterable[dict[str, Any]]:
    low, high = RANGES.get(run.game, {}).get(run.settings["distribution_mode"], (np.nan, np.nan))
    for (agent, rows), split in itertools.product(run.agents.items(), SPLITS):
        curve = bin_returns(rows, edges, split)
        place = {"method": run.method, "game": run.game, "seed": run.seed, "agent": agent, "split": split}
        returns = {"whole_run": whole_run_mean(curve), "final": final_return(rows, edges[-1], split)}
        yield place | returns | {"curve": curve, "low": low, "high": high, "run": run.name}


def compare(
    runs: list[Run],
    steps: int | None = None,
    expected: Iterable[Case] = (),
    chosen: Iterable[str] = (),
    rename: dict[str, str] | None = None,
) -> Comparison:
    """`chosen` picks methods and their order. Raises ValueError if there is nothing to compare."""
    warnings: list[str] = []
    fill_missing_settings(runs)
    separate_settings(runs, warnings)
    shown = choose_methods(runs, chosen, rename or {})
    warnings += [warning for run in runs for warning in run.warnings]
    runs, steps = equalise_lengths(drop_repeats(runs, warnings), steps, warnings)
    warnings += find_gaps(runs, set(expected)) + find_mismatches(runs)

    iterations = min((rows["global_step"] <= steps).sum() for run in runs for rows in run.agents.values())
    if not iterations:
        raise ValueError(f"--steps {steps:,} is less than one iteration")
    edges = np.linspace(0, steps, min(MAX_BINS, iterations) + 1)
    scores = pd.DataFrame([row for run in runs for row in score(run, edges)])
    for (split, never), rows in scores[scores["final"].isna()].groupby(["split", scores["whole_run"].isna()]):
        when, names = "at all" if never else "in the last tenth", ", ".join(rows["run"].unique())
        warnings.append(f"No {split} episode ended {when}, so that score is missing, in: {names}.")

    methods = [method for method in shown if method in set(scores["method"].unique())]
    by_game = dict(list(scores.groupby("game")))
    shared = [
        g for g, rows in by_game.items() if rows["method"].nunique() == len(methods) and rows["low"].notna().all()
    ]
    if (others := [game for game in by_game if game not in shared]) and RANGES.keys() & by_game:
        reason = "a method lacks it, or its mode has no published range of returns"
        warnings.append(f"Normalised scores leave out {', '.join(others)}: {reason}.")
    return Comparison(runs, steps, edges, methods, list(by_game), shared, scores, warnings, shown)
