"""Which runs are seeds of one method, which are long enough to score, and what is missing or unequal."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from benchmark.analysis.markup import count, listed
from benchmark.analysis.runs import ALL_LEVELS, BY_GAME, SPLITS, Run
from benchmark.cli import require
from benchmark.folders.code import successor

Expected = dict[tuple[str, str, int], int]  # the steps that a sweep asked for, by exp_name, env_id and seed
PAPER_NAMES = {"ppo": "PPO", "ppo_procgen": "PPO", "daac": "DAAC", "daac_procgen": "DAAC"}  # in the paper's order
PAPER_NAMES |= {"dualadv": "PPO + Adv.", "ppo_dualadv_procgen": "PPO + Adv."}
SHORTEST_SHARE = 0.5  # a run with less of the longest run's steps is left out, so that it does not cut the others


def group(runs: Iterable[Run], key: Callable[[Run], Any] = lambda run: run.method) -> dict[Any, list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return dict(groups)


def case_of(run: Run) -> tuple[str, str, int]:
    return run.config["settings"]["exp_name"], run.config["settings"]["env_id"], run.seed


def method_order(name: str) -> tuple:
    """The paper's methods first, then by name, with the numbers in a name taken as numbers."""
    base = name.partition(" ")[0]
    parts: list = re.split(r"((?:(?<==)-)?\d*\.?\d+(?:e[-+]?\d+)?)", name)
    parts[1::2] = map(float, parts[1::2])
    return [*PAPER_NAMES, base].index(base), parts


def differing(runs: list[Run]) -> Iterator[str]:
    """The settings in which the runs disagree. A run that is older than a flag has it switched off."""
    for name in dict.fromkeys(name for run in runs for name in run.settings):
        values = [run.settings.get(name) or 0 for run in runs]
        if values.count(values[0]) < len(values):
            yield name


def separate_settings(runs: list[Run], warnings: list[str]) -> None:
    """Runs that share a name, but not their settings and tasks, are renamed as separate methods."""
    for (method, _), alike in group(runs, lambda run: (run.method, run.on_pixels or run.game)).items():
        within_a_game = {name for own in group(alike, lambda run: run.game).values() for name in differing(own)}
        names = [name for name in differing(alike) if name in within_a_game or name not in BY_GAME]
        if names:
            warnings.append(f"The runs named {method} differ in {', '.join(names)}, so they are shown apart.")
            for run in alike:
                run.method += " [" + ", ".join(f"{name}={run.settings.get(name, 'not used')}" for name in names) + "]"


def find_methods(wanted: str, runs: list[Run], option: str) -> list[str]:
    """The method of this name, or all that were set apart under it. Letter case counts only to break a tie."""
    methods = {run.method for run in runs if wanted in (run.method, run.exp_name)}
    methods = methods or {run.method for run in runs if wanted.lower() in (run.method.lower(), run.exp_name.lower())}
    require(methods, f"{option} {wanted!r} is not one of the methods: {listed(run.method for run in runs)}")
    return sorted(methods, key=method_order)


def rank_ppo(runs: list[Run]) -> list[str]:
    """The methods that our unedited PPO trained: first the one named after it, then those nearest its defaults."""
    ranks = {}
    for method, own in group(runs).items():
        if all(run.config["script"] == successor(run.config) == "ppo_procgen.py" for run in own):
            changed = sum(own[0].config["settings"].get(name) != x for name, x in own[0].config["defaults"].items())
            ranks[method] = (PAPER_NAMES.get(own[0].exp_name.lower()) != "PPO", changed, method)
    return sorted(ranks, key=ranks.__getitem__)


def equalise(runs: list[Run], steps: int | None, expected: Expected, warnings: list[str]) -> tuple[list[Run], int]:
    """The runs to score, and their length: `steps`, or else the shortest's, up to what a sweep asked for."""
    kept = []
    for repeats in group(runs, lambda run: (run.method, run.game, run.seed)).values():
        *others, best = sorted(repeats, key=lambda run: (run.steps, run.config["started"], run.name))
        kept.append(best)
        warnings += [f"{run.name} is left out: it repeats the seed of {best.name}." for run in others]

    longest = max(run.steps for run in kept)
    require(longest, "no run has finished an iteration yet")
    if steps is None:  # a run that diverged cuts no other
        most = min(expected.get(case_of(run), longest) for run in kept)
        lengths = [min(run.steps, most) for run in kept if run.steps and "diverged" not in run.config] or [longest]
        steps = min(length for length in lengths if length >= SHORTEST_SHARE * max(lengths))
    require(0 < steps <= longest, f"--steps must be 1 to {longest:,}, the longest run's, and not {steps:,}")

    for run in kept:
        if "diverged" in run.config:
            warnings.append(f"{run.name} diverged at step {run.config['diverged']:,}.")
        elif run.steps < steps:
            warnings.append(f"{run.name} is left out: it is unfinished or too short, at {run.steps:,} steps.")
        elif run.steps < run.planned_steps:
            warnings.append(f"{run.name} is unfinished: {run.steps:,} of {run.planned_steps:,} steps.")
    if longest > steps:
        longer = count(len({run.name for run in kept if run.steps > steps}), "run")
        warnings.append(f"The report cuts {longer} of up to {longest:,} steps to {steps:,} (see --steps).")
    return [run for run in kept if "diverged" in run.config or run.steps >= steps], steps


def tests_on_training_levels(run: Run) -> bool:
    """Whether a fixed set of test levels overlaps a fixed set of training levels."""
    train, test = run.tasks["train"].levels, run.tasks["test"].levels
    return max(train.start, test.start) < min(train.stop, test.stop) and max(train.stop, test.stop) < ALL_LEVELS


def find_flaws(runs: list[Run], expected: Expected) -> Iterator[str]:
    """Every method should have every game with every seed, on one task and with one version of the code."""
    present = {(run.method, run.game, run.seed) for run in runs}
    wanted = set(itertools.product(*map(set, zip(*present))))
    wanted |= set(expected) - set(map(case_of, runs))
    for (method, game), cases in itertools.groupby(sorted(wanted - present), lambda case: case[:2]):
        yield f"Missing: {method} on {game}, seed {listed(seed for *_, seed in cases)}."
    for split in SPLITS:
        tasks = sorted({str(run.tasks[split]) for run in runs})
        if len(tasks) > 1:
            yield f"The methods have different {split} tasks ({'; '.join(tasks)}), so not all can be ranked."
    for own in [*group(runs, lambda run: run.config["script"]).values(), *group(runs).values()]:
        if len({code for run in own for code in run.code}) > 1:
            code = f"the code in {listed(run.config['script'] for run in own)}"
            yield f"The runs of {listed(run.method for run in own)} were trained by different versions of {code}."
    for game, own in group(runs, lambda run: run.game).items():
        if "env_code" in differing(own) or any(len(run.config["env_versions"]) > 1 for run in own):
            yield f"The runs on {game} played different versions of that env's code."
    for run in runs:
        if run.settings.get("anneal_lr") == "twice":
            yield f"The annealed learning rate of {run.name} rose again, as it does when a run is extended."
        if tests_on_training_levels(run):
            yield f"The test levels of {run.name} include training levels, so it has no gap."
