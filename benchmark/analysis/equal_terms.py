"""Bring runs onto equal terms, and say what is missing or unequal. No step that was not run is ever filled in."""

import itertools
from collections import defaultdict
from collections.abc import Iterable

from benchmark.analysis.curves import SPLITS
from benchmark.analysis.markup import count, listed
from benchmark.analysis.runs import Run, group
from benchmark.analysis.tasks import describe

Case = tuple[str, str, int]  # method, game, seed
SHORTEST_SHARE = 0.5  # a run with less of the longest run's steps is left out, so that it does not cut the others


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


def equalise_lengths(runs: list[Run], steps: int | None, warnings: list[str]) -> tuple[list[Run], int]:
    """The runs that are long enough, and the steps to score them on: `steps`, or else those of the shortest."""
    longest = max(run.steps for run in runs)
    if not longest:
        raise ValueError("no run has finished an iteration yet")
    if steps is None:
        steps = min(run.steps for run in runs if run.steps >= SHORTEST_SHARE * longest)
    if steps > longest:
        raise ValueError(f"--steps {steps:,} is more than the longest run has: {longest:,}")

    for run in runs:
        if run.steps < steps:
            warnings.append(f"{run.name} is left out: it is unfinished or too short, at {run.steps:,} steps.")
        elif run.steps < run.planned_steps:
            warnings.append(f"{run.name} is unfinished: {run.steps:,} of {run.planned_steps:,} steps.")

    longer = count(sum(run.steps > steps for run in runs), "run")
    if longest > steps:
        warnings.append(f"The report cuts {longer} of up to {longest:,} steps to {steps:,} (see --steps).")
    return [run for run in runs if run.steps >= steps], steps


def find_collapses(runs: list[Run]) -> list[str]:
    warnings = []
    for run in runs:
        fall = run.collapse
        if fall:
            warnings.append(f"{run.name} ended far below its best, at {run.steps:,} steps: {fall}.")
    return warnings


def find_gaps(runs: list[Run], expected: Iterable[Case]) -> list[str]:
    """Every method should have every game with every seed, and whatever else is `expected`."""
    present = {(run.method, run.game, run.seed) for run in runs}
    methods, games, seeds = map(set, zip(*present))
    wanted = set(itertools.product(methods, games, seeds))

    before_separating = {(run.method.partition(" [")[0], run.game, run.seed) for run in runs}
    wanted |= set(expected) - before_separating

    missing = defaultdict(list)
    for method, game, seed in sorted(wanted - present):
        missing[method, game].append(seed)
    return [f"Missing: {method} on {game}, seed {listed(seeds)}." for (method, game), seeds in missing.items()]


def tasks_differ(runs: list[Run], split: str) -> bool:
    """Whether two of the runs play one game in different ways."""
    for same_game in group(runs, lambda run: run.game).values():
        if any(run.tasks[split] != same_game[0].tasks[split] for run in same_game):
            return True
    return False


def find_other_tasks(runs: list[Run]) -> list[str]:
    warnings = []
    for split in SPLITS:
        if tasks_differ(runs, split):
            tasks = "; ".join(sorted({describe(run.tasks[split]) for run in runs}))
            warnings.append(f"The methods have different {split} tasks ({tasks}), so not all can be ranked.")
    return warnings


def find_other_code(runs: list[Run]) -> list[str]:
    """Comments, docstrings and an upgrade of one of our unedited scripts are not other code."""
    warnings = []
    for run in runs:
        if len(run.code) > 1:
            warnings.append(f"{run.name} was trained by more than one version of its script's code.")

    for method, own in group(runs, lambda run: run.method).items():
        if len({run.code for run in own}) > 1:
            warnings.append(f"The runs of {method} were trained by different versions of its script's code.")

    for script, alike in group(runs, lambda run: run.config.get("script")).items():
        methods = {run.method for run in alike}
        if script and len(methods) > 1 and len({run.code for run in alike}) > 1:
            warnings.append(f"{listed(methods)} were trained by different versions of the code in {script}.")
    return warnings


def old_defaults(run: Run) -> str:
    """The defaults of an earlier release that the run still has."""
    kept = []
    for name, value in run.config.get("old_defaults", {}).items():
        if name != "frame_max" and value == run.config["settings"].get(name):
            kept.append(f"{name} {value}")
    return ", ".join(kept)


def find_mismatches(runs: list[Run]) -> list[str]:
    warnings = find_other_tasks(runs) + find_other_code(runs)
    for method, own in group(runs, lambda run: run.method).items():
        for kept in sorted(set(map(old_defaults, own)) - {""}):
            warnings.append(f"Runs of {method} were begun by an earlier release, and keep its defaults: {kept}.")
        if len({tuple(run.agents) for run in own}) > 1:
            warnings.append(f"The runs of {method} did not all log the same agents.")
    return warnings
