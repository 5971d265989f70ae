"""A run that a sweep asks for, with the settings that its script gives it. A bad flag is refused before any run."""

import shlex
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import pydantic_core

from benchmark.analysis.curves import last_step
from benchmark.common.cli import UserError
from benchmark.common.scripts import ROOT, import_script
from benchmark.folders.formats import FREE_FLAGS, is_gymnasium

H200_RATES = {"ppo_procgen.py": 25_500, "daac_procgen.py": 12_700, "ppo_dualadv_procgen.py": 8_100}  # docs/results.md
SIZES = {"encoder", "encoder_width", "num_envs", "num_steps", "num_minibatches", "update_epochs"}


def flag_names(words: Iterable[str]) -> set[str]:
    """The fields of Args that these words set."""
    flags = [word.partition("=")[0].replace("-", "_") for word in words if word.startswith("--")]
    return {flag.removeprefix("__").removeprefix("no_") for flag in flags}


@cache
def script_of(path: Path) -> Any:
    """The script as a module, if it is a copy of one of ours. Any other is simply run, and decides for itself."""
    sys.path.append(str(path.parent))  # for the modules beside it, as when it runs
    return import_script(path) if b"\ndef prepare(given" in path.read_bytes() else None


@cache
def parsed(script: Path, flags: tuple[str, ...]) -> Any:
    for name in flag_names(flags) & {"env_id", "seed", "exp_name", "run_dir", "resume"}:
        instead = "--games, --seeds, --out or --methods 'NAME=METHOD'"
        raise UserError(f"a sweep sets --{name.replace('_', '-')} for each run. Before any `--`, use {instead}.")
    try:
        return script_of(script) and script_of(script).parse_args(list(flags))
    except SystemExit:
        raise UserError(f"{script.name} does not take these flags: {shlex.join(flags)}") from None


@cache
def prepared(script: Path, flags: tuple[str, ...], game: str) -> Any:
    given = parsed(script, flags)
    return given and script_of(script).prepare(replace(given, env_id=game))[0]


@dataclass(frozen=True)
class Request:
    method: str
    script: Path
    flags: tuple[str, ...]
    game: str
    seed: int
    run_dir: Path

    @property
    def name(self) -> str:
        return f"{self.method} on {self.game}, seed {self.seed}"

    @property
    def command(self) -> list[str]:
        own = ["--env-id", self.game, "--seed", str(self.seed), f"--exp-name={self.method}"]
        return [sys.executable, str(self.script), *self.flags, *own, "--run-dir", str(self.run_dir)]

    @cached_property
    def args(self) -> Any:
        """The run's checked Args, or None for a script that is not like ours."""
        args = prepared(self.script, self.flags, self.game)
        return args and replace(args, seed=self.seed)

    @property
    def steps(self) -> int:
        """Rounded down to whole iterations. 0 stands for a length that is not known."""
        return last_step(self.args.total_timesteps, self.args.num_envs * self.args.num_steps) if self.args else 0

    @property
    def uses_gpu(self) -> bool:
        return getattr(self.args, "cuda", "--no-cuda" not in self.flags)

    @property
    def rate(self) -> int | None:
        """Steps a second for each agent, if it is like a run that was timed: our script, at its sizes, on Procgen."""
        is_usual = self.uses_gpu and not is_gymnasium(self.game) and SIZES.isdisjoint(flag_names(self.flags))
        return H200_RATES.get(self.script.name) if is_usual and self.script.parent == ROOT else None

    def other_settings(self, config: dict, is_done: bool) -> str:
        """Where a saved run differs. In a finished run, a changed default counts as a change of code."""
        old = config["settings"]
        named = flag_names(self.flags) | {"env_id", "seed"}
        changes = []
        for name, value in pydantic_core.to_jsonable_python(vars(self.args), fallback=repr).items():
            is_free = name in FREE_FLAGS or (name == "total_timesteps" and not old.get("anneal_lr"))
            had_default = name not in old or (is_done and old[name] == config["defaults"].get(name, old[name]))
            if old.get(name) != value and not is_free and (name in named or not had_default):
                changes.append(f"{name} was {old.get(name)!s:.99}, not {value!s:.99}")
        return ", ".join(changes)
