"""A method is a script with flags, and a request is one run of it. A bad flag is refused here, before any run."""

import re
import shlex
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import pydantic_core
import yaml

from benchmark import ROOT
from benchmark.analysis.curves import last_step
from benchmark.cli import UserError, require
from benchmark.folders.code import import_script, todays_script
from benchmark.folders.formats import FREE_FLAGS, is_gymnasium
from benchmark.recipes.build import RECIPES, method_name, script_name

METHODS = {name: script_name(name) for name in RECIPES}
METHODS |= yaml.safe_load(Path(__file__).with_name("methods.yaml").read_bytes())
# MDPO's published curves are on Procgen, from code that scales rewards under the discount itself and leaves the
# encoder with PyTorch's initial weights (main.py and model.py in MyRepositories-hub/DML-RL at 07c63da).
PROCGEN_FLAGS = {"distill": ("--reward-gamma", "0.999", "--encoder-init", "pytorch")}
H200_RATES = {"ppo_procgen.py": 25_500, "daac_procgen.py": 12_700, "ppo_dualadv_procgen.py": 8_100}  # docs/results.md
SIZES = {"encoder", "encoder_width", "num_envs", "num_steps", "num_minibatches", "update_epochs"}


@dataclass(frozen=True)
class Method:
    name: str
    script: Path
    flags: tuple[str, ...] = ()
    procgen_flags: tuple[str, ...] = ()  # for Procgen's games only. `flags` beat them

    def has_flags(self, names: Iterable[str]) -> bool:
        module = script_of(self.script)
        return module is not None and set(names) <= module.Args.__dataclass_fields__.keys()


def parse_method(text: str, folder: Path) -> Method:
    """A name or a script's path, either of which may be written `name=... --flag value`. Recipes go to `folder`."""
    text = text.strip()
    if text.endswith(".py") and Path(text).is_file():  # whatever else its path holds
        return Method(Path(text).stem, Path(text).resolve())
    head = re.split(r"\s+--", text)[0]
    tail = text.removeprefix(head)
    name, _, target = head.rpartition("=")
    try:
        flags = tuple(shlex.split(tail))
    except ValueError as error:
        raise UserError(f"cannot read the flags of {text!r}: {error}") from None

    known = method_name(target)
    if known in METHODS:
        base, *own = METHODS[known].split()
        return Method(name or known + tail, todays_script(base, folder), (*own, *flags), PROCGEN_FLAGS.get(known, ()))
    path = Path(target.strip()).expanduser()
    script = path if path.is_file() else ROOT / path
    require(script.is_file(), f"method {target!r} is neither a file nor one of: {', '.join(METHODS)}")
    return Method(name or script.stem, script.resolve(), flags)


def apply_grid(methods: list[Method], text: str) -> Iterator[Method]:
    """`flag=a,b` turns every method that has the flag into `method flag=a` and `method flag=b`."""
    flag, _, listed = text.partition("=")
    flag = method_name(flag).lstrip("-")
    values = []
    key = ""  # in env-options=use_backgrounds=True,False, a value without a key has the key of the one before it
    for value in filter(None, map(str.strip, listed.split(","))):
        if flag.endswith("env-options") and "=" in value:
            key = value[: value.index("=") + 1]
        values.append(key + value.removeprefix(key))
    require(flag and values, f"--grid takes flag=value,value, such as alpha=0.3,1,3, not {text!r}")
    varied = [own for own in methods if own.has_flags([flag.replace("-", "_")]) or not script_of(own.script)]
    require(varied, f"--grid {text}: none of the methods has a flag --{flag}")
    for method in methods:
        if method not in varied:
            yield method
            continue
        for value in dict.fromkeys(values):
            word = {"true": f"--{flag}", "false": f"--no-{flag}"}.get(value.lower(), f"--{flag}={value}")
            yield replace(method, name=f"{method.name} {flag}={value}", flags=(*method.flags, word))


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


@dataclass
class Request:
    method: str
    script: Path
    flags: tuple[str, ...]
    game: str
    seed: int
    run_dir: Path

    def __post_init__(self) -> None:
        """A script that is not like ours has no `args`, and 0 `steps`. `rate` is 0 unless a like run was timed."""
        self.name = f"{self.method} on {self.game}, seed {self.seed}"
        own = ["--env-id", self.game, "--seed", str(self.seed), f"--exp-name={self.method}"]
        self.command = [sys.executable, str(self.script), *self.flags, *own, "--run-dir", str(self.run_dir)]
        args = prepared(self.script, self.flags, self.game)
        self.args = args and replace(args, seed=self.seed)
        self.steps = last_step(args.total_timesteps, args.num_envs * args.num_steps) if args else 0
        self.uses_gpu = getattr(args, "cuda", "--no-cuda" not in self.flags)
        is_usual = self.uses_gpu and not is_gymnasium(self.game) and SIZES.isdisjoint(flag_names(self.flags))
        self.rate = H200_RATES.get(self.script.name, 0) if is_usual and self.script.parent == ROOT else 0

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
