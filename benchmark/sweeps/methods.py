"""A method is a script with flags. This names ours, reads a user's, and makes one for each value of --grid."""

import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import yaml

from benchmark.common.cli import UserError, require
from benchmark.common.scripts import ROOT
from benchmark.folders.code import SCRIPTS, sha256, todays_source
from benchmark.recipes.build import RECIPES, method_name, script_name
from benchmark.sweeps.settings import script_of

METHODS = {name: script_name(name) for name in RECIPES}
METHODS |= yaml.safe_load(Path(__file__).with_name("methods.yaml").read_bytes())

# MDPO's published curves are on Procgen, from code that scales rewards under the discount itself and leaves the
# encoder with PyTorch's initial weights (main.py and model.py in MyRepositories-hub/DML-RL at 07c63da).
PROCGEN_FLAGS = {"distill": ("--reward-gamma", "0.999", "--encoder-init", "pytorch")}


@dataclass(frozen=True)
class Method:
    name: str
    script: Path
    flags: tuple[str, ...] = ()
    procgen_flags: tuple[str, ...] = ()
    """flags for Procgen's games only, which `flags` beat"""

    def has_flags(self, names: Iterable[str]) -> bool:
        module = script_of(self.script)
        return module is not None and set(names) <= module.Args.__dataclass_fields__.keys()


def our_script(name: str, folder: Path) -> Path:
    """Each version of a recipe has a folder of its own, so that no queued job finds its script replaced."""
    if name in SCRIPTS:
        return ROOT / name
    source = todays_source(name)
    path = folder / sha256(source)[:8] / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source, encoding="utf-8")
    return path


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
        return Method(name or known + tail, our_script(base, folder), (*own, *flags), PROCGEN_FLAGS.get(known, ()))

    path = Path(target.strip()).expanduser()
    script = path if path.is_file() else ROOT / path
    require(script.is_file(), f"method {target!r} is neither a file nor one of: {', '.join(METHODS)}")
    return Method(name or script.stem, script.resolve(), flags)


def read_grid(text: str) -> tuple[str, list[str]]:
    """In env-options=use_backgrounds=True,False, a value without a key has the key of the one before it."""
    flag, _, listed = text.partition("=")
    flag = method_name(flag).lstrip("-")
    values = []
    key = ""
    for value in filter(None, map(str.strip, listed.split(","))):
        if flag.endswith("env-options") and "=" in value:
            key = value[: value.index("=") + 1]
        values.append(key + value.removeprefix(key))
    require(flag and values, f"--grid takes flag=value,value, such as alpha=0.3,1,3, not {text!r}")
    return flag, list(dict.fromkeys(values))


def apply_grid(methods: list[Method], text: str) -> list[Method]:
    """`flag=a,b` turns every method that has the flag into `method flag=a` and `method flag=b`."""
    flag, values = read_grid(text)
    varied = []
    for method in methods:
        if script_of(method.script) and not method.has_flags([flag.replace("-", "_")]):
            varied.append(method)
            continue
        for value in values:
            word = {"true": f"--{flag}", "false": f"--no-{flag}"}.get(value.lower(), f"--{flag}={value}")
            varied.append(replace(method, name=f"{method.name} {flag}={value}", flags=(*method.flags, word)))
    require(varied != methods, f"--grid {text}: none of the methods has a flag --{flag}")
    return varied
