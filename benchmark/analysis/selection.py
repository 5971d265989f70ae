"""Which runs are seeds of one method, which are long enough to score, and what is missing or unequal."""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from benchmark.analysis.markup import count, listed
from benchmark.analysis.runs import BY_GAME, SPLITS, Run
from benchmark.common.cli import require
from benchmark.folders.code import successor

Expected = dict[tuple[str, str, int], int]  # the steps that a sweep asked for, by exp_name, env_id and seed

# The dual-agent paper's methods, in its order and with its names.
PAPER_NAMES = {"ppo": "PPO", "ppo_procgen": "PPO", "daac": "DAAC", "daac_procgen": "DAAC"}
PAPER_NAMES |= {"dualadv": "PPO + Adv.", "ppo_dualadv_procgen": "PPO + Adv."}
SHORTEST_SHARE = 0.5  # a run with less of the longest run's steps is left out, so that it does not cut the others


def group(runs: Iterable[Run], key: Callable[[Run], Any]) -> dict[Any, list[Run]]:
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


def setting_text(run: Run, name: str) -> str:
    value = run.settings.get(name, "not used")
    if isinstance(value, dict):  # options, as they are typed
        return "(" + " ".join(f"{key}={item}" for key, item in sorted(value.items())) + ")" if value else "none"
    return str(value)


def differing(runs: list[Run]) -> list[str]:
    """The settings in which the runs disagree. A run that is older than a flag has it switched off."""
    names = []
    for name in dict.fromkeys(name for run in runs for name in run.settings):
        values = [run.settings[name] for run in runs if name in run.settings]
        is_new = len(values) < len(runs) and any(values)
        if is_new or len({json.dumps(value, sort_keys=True) for value in values}) > 1:
            names.append(name)
    return names


def separate_settings(runs: list[Run], warnings: list[str]) -> None:
    """Runs that share a name, but not their settings and tasks, are renamed as separate methods."""
    for method, alike in group(runs, lambda run: run.method).items():
        games = group(alike, lambda run: run.game).values()
        within_a_game = {name for same_game in games for name in differing(same_game)}
        names = [name for name in differing(alike) if name in within_a_game or name not in BY_GAME]
        if names:
            warnings.append(f"The runs named {method} differ in {', '.join(names)}, so they are shown apart.")
            for run in alike:
                run.method += " [" + ", ".join(f"{name}={setting_text(run, name)}" for name in names) + "]"


def find_methods(wanted: str, runs: list[Run], option: str) -> list[str]:
    """The method of this name, or all that were set apart under it. Letter case counts only to break a tie."""
    methods = {run.method for run in runs if wanted in (run.method, run.exp_name)}
    methods = methods or {run.method for run in runs if wanted.lower() in (run.method.lower(), run.exp_name.lower())}
    require(methods, f"{option} {wanted!r} is not one of the methods: {listed(run.method for run in runs)}")
    return sorted(methods, key=method_order)


def find_ppo(runs: list[Run]) -> str | None:
    """Of the methods that our unedited PPO trained, the one named after it, or else the one nearest its defaults."""
    candidates = []
    for method, own in group(runs, lambda run: run.method).items():
        if all(run.config["script"] == successor(run.config) == "ppo_procgen.py" for run in own):
            given = own[0].config["settings"]
            changed = sum(given.get(name) != value for name, value in own[0].config["defaults"].items())
            candidates.append(
                (PAPER_NAMES.get(own[0].exp_name.lower()) != "PPO", changed, method_order(method), method)
            )
    return min(candidates)[-1] if candidates else None


def drop_repeats(runs: list[Run], warnings: list[str]) -> list[Run]:
    """Of several runs with one seed, the longest counts, and of those the newest."""
    kept = []
    for repeats in group(runs, lambda run: (run.method, run.game, run.seed)).values():
        *others, best = sorted(repeats, key=lambda run: (run.steps, -run.age, run.name))
        kept.append(best)
        for run in others:
            why = "newer" if run.steps == best.steps else "longer"
            warnings.append(f"{run.name} is left out: it repeats the seed of {best.name}, which is {why}.")
    return kept


def shared_length(runs: list[Run], steps: int | None, expected: Expected) -> int:
    """`steps`, or else the shortest run's, up to what a sweep asked for. A run that diverged cuts no other."""
    longest = max(run.steps for run in runs)
    require(longest, "no run has finished an iteration yet")
    if steps:
        require(steps <= longest, f"--steps {steps:,} is more than the longest run has: {longest:,}")
        return steps

    most = min(expected.get(case_of(run), longest) for run in runs)
    lengths = [min(run.steps, most) for run in runs if run.steps and not run.diverged] or [longest]
    return min(length for length in lengths if length >= SHORTEST_SHARE * max(lengths))


def drop_short(runs: list[Run], steps: int, warnings: list[str]) -> list[Run]:
    """A run that diverged stays, to be counted."""
    for run in runs:
        if run.diverged:
            warnings.append(f"{run.name} diverged at step {run.diverged:,}.")
        elif run.steps < steps:
            warnings.append(f"{run.name} is left out: it is unfinished or too short, at {run.steps:,} steps.")
        elif run.steps < run.planned_steps:
            warnings.append(f"{run.name} is unfinished: {run.steps:,} of {run.planned_steps:,} steps.")

    longer = {run.name: run.steps for run in runs if run.steps > steps}
    if longer:
        cut = f"{count(len(longer), 'run')} of up to {max(longer.values()):,} steps"
        warnings.append(f"The report cuts {cut} to {steps:,} (see --steps).")
    return [run for run in runs if run.diverged or run.steps >= steps]


def find_missing(runs: list[Run], expected: Expected) -> list[str]:
    """Every method should have every game with every seed, and a sweep all that it asked for."""
    present = {(run.method, run.game, run.seed) for run in runs}
    wanted = set(itertools.product(*map(set, zip(*present))))
    wanted |= set(expected) - set(map(case_of, runs))

    missing = defaultdict(list)
    for method, game, seed in sorted(wanted - present):
        missing[method, game].append(seed)
    return [f"Missing: {method} on {game}, seed {listed(seeds)}." for (method, game), seeds in missing.items()]


def tasks_differ(runs: list[Run], split: str) -> bool:
    """Whether two of the runs play one game in different ways."""
    tasks = {run.game: run.tasks[split] for run in runs}
    return any(run.tasks[split] != tasks[run.game] for run in runs)


def find_mismatches(runs: list[Run]) -> list[str]:
    warnings = []
    for split in SPLITS:
        if tasks_differ(runs, split):
            tasks = "; ".join(sorted({str(run.tasks[split]) for run in runs}))
            warnings.append(f"The methods have different {split} tasks ({tasks}), so not all can be ranked.")
    by_script = group(runs, lambda run: run.config["script"])
    for own in [*by_script.values(), *group(runs, lambda run: run.method).values()]:
        if len({code for run in own for code in run.code}) > 1:
            methods = listed(run.method for run in own)
            scripts = listed(run.config["script"] for run in own)
            warnings.append(f"The runs of {methods} were trained by different versions of the code in {scripts}.")
    for game, own in group(runs, lambda run: run.game).items():
        if "env_code" in differing(own) or any(len(run.config["env_versions"]) > 1 for run in own):
            warnings.append(f"The runs on {game} played different versions of that env's code.")
    for run in runs:
        if isinstance(run.settings.get("anneal_lr"), str):
            warnings.append(f"{run.name} annealed its learning rate {run.settings['anneal_lr']}.")
        if run.tests_on_training_levels:
            warnings.append(f"The test levels of {run.name} include training levels, so it has no gap.")
    return warnings
