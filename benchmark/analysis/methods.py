"""Which runs are one method, what it is called, and where it stands among the others."""

import json
import re
from collections.abc import Iterable

from benchmark.analysis.runs import Run, group
from benchmark.analysis.tasks import TASK_FLAGS

FIRST = ("ppo", "ppo_procgen", "daac", "daac_procgen", "dualadv", "ppo_dualadv_procgen")  # the paper's order
NUMBER_IN_A_NAME = re.compile(r"((?:(?<==)-)?\d*\.?\d+(?:e[-+]?\d+)?)")
PPO_SCRIPT = "ppo_procgen.py"
PPO_NAMES = ("ppo", "ppo_procgen")

# The authors of DAAC and IDAAC chose these for each game, so runs on two games are one method even if they differ.
TUNED_BY_GAME = ("value_epochs", "value_freq", "adv_coef", "order_coef", "order_hidden")


def differing(runs: list[Run]) -> list[str]:
    """The settings in which these runs do not all agree."""
    names = []
    for name in dict.fromkeys(name for run in runs for name in run.settings):
        values = {json.dumps(run.settings.get(name)) for run in runs}
        if len(values) > 1:
            names.append(name)
    return names


def fill_missing_settings(runs: list[Run]) -> None:
    """A run that is older than a flag counts as having its default, as the newer runs record it."""
    by_method = group(runs, lambda run: run.method)
    by_algorithm = group(runs, lambda run: run.settings["algorithm"])
    for alike in [*by_method.values(), *by_algorithm.values()]:
        recorded = [run.config.get("defaults", {}) for run in alike]
        for name in differing(alike):
            defaults = [own[name] for own in recorded if name in own]
            agreed = defaults and all(default == defaults[0] for default in defaults)
            if agreed and name != "total_timesteps":  # which counts only under --anneal-lr
                for run in alike:
                    run.settings.setdefault(name, defaults[0])


def separate_settings(runs: list[Run]) -> list[str]:
    """Runs that share a name, but not their settings and tasks, are renamed as separate methods. Returns warnings."""
    warnings = []
    for method, alike in group(runs, lambda run: run.method).items():
        games = group(alike, lambda run: run.game).values()
        within_a_game = {name for same_game in games for name in differing(same_game)}
        names = [name for name in differing(alike) if name in within_a_game or name not in TUNED_BY_GAME]
        if not names:
            continue

        warnings.append(f"The runs named {method} differ in {', '.join(names)}, so they are shown apart.")
        for run in alike:
            values = ", ".join(f"{name}={setting_text(run.settings.get(name))}" for name in names)
            run.method = f"{method} [{values}]"
    return warnings


def setting_text(value: object) -> str:
    """Options are written as they are typed."""
    if isinstance(value, dict):
        return "(" + " ".join(f"{name}={item}" for name, item in value.items()) + ")" if value else "none"
    return str(value)


def method_order(name: str) -> tuple:
    """The paper's methods first, then by name, with the numbers in a name taken as numbers."""
    base = name.partition(" ")[0]
    place = FIRST.index(base) if base in FIRST else len(FIRST)
    parts: list = NUMBER_IN_A_NAME.split(name)
    parts[1::2] = map(float, parts[1::2])
    return place, parts


def find_method(wanted: str, methods: Iterable[str], option: str) -> str:
    """In any letter case."""
    known = sorted(set(methods), key=method_order)
    matches = [method for method in known if method.lower() == wanted.lower()]
    if not matches:
        raise ValueError(f"{option} {wanted!r} is not one of the methods: {', '.join(known)}")
    return wanted if wanted in matches else matches[0]


def choose_methods(runs: list[Run], chosen: Iterable[str], rename: dict[str, str]) -> dict[str, str]:
    """The chosen methods, or else all, in their order. Each has the name to show."""
    known = sorted({run.method for run in runs}, key=method_order)
    order = [find_method(name, known, "--methods") for name in chosen] or known
    new_names = {find_method(old, known, "--rename"): new for old, new in rename.items()}
    shown = {method: new_names.get(method, method) for method in order}
    if len(set(shown.values())) < len(shown):
        raise ValueError("--rename gives two methods one name")
    return shown


def find_ppo(runs: list[Run]) -> str | None:
    """The method that is our PPO. A copy of its script also calls its algorithm "ppo", so the code decides."""
    candidates = {}
    for method, own in group(runs, lambda run: run.method).items():
        if all(is_stock_ppo(run) for run in own):
            has_another_name = method.partition(" [")[0].lower() not in PPO_NAMES
            candidates[method] = (has_another_name, changed_flags(own[0]), method_order(method))
    return min(candidates, key=candidates.__getitem__, default=None)


def is_stock_ppo(run: Run) -> bool:
    return run.code == {PPO_SCRIPT} and run.config.get("script", PPO_SCRIPT) == PPO_SCRIPT


def changed_flags(run: Run) -> int:
    """How many of its settings are not at their default. The task's do not make PPO another method."""
    defaults = run.config.get("defaults", {})
    own = {name: value for name, value in run.settings.items() if name not in TASK_FLAGS}
    return sum(value != defaults.get(name, value) for name, value in own.items())
