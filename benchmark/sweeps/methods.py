"""A method is a script with flags. This names ours, and reads a user's."""

import re
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from benchmark.common.scripts import ROOT
from benchmark.recipes.build import RECIPES, script_name, script_source
from benchmark.recipes.patches import PatchError
from ppo_procgen import RunError, put_back, require

DUAL = "ppo_dualadv_procgen.py"
DISTILL = f"{DUAL} --alpha 0 --distill-coef 1"
IMPOOLA = "--encoder impoola --encoder-width 2 --encoder-init pytorch --gamma 0.99 --learning-rate 3.5e-4"
COMMANDS = {  # docs/sweeps.md says what each is
    "ppo": "ppo_procgen.py",
    "daac": "daac_procgen.py",
    "dualadv": DUAL,
    "distill": DISTILL,
    "dropout": "ppo_procgen.py --dropout 0.075",  # VSOP-3D's rate; MDPO's authors do not give theirs
    "alpha-0.1": f"{DUAL} --alpha 0.1",
    "alpha-10": f"{DUAL} --alpha 10",
    "no-attack": f"{DUAL} --attack-coef 0",
    "no-attack-alternate": f"{DUAL} --attack-coef 0 --update-order alternate",
    "weak-defence": f"{DUAL} --attack-coef 0 --alpha 0.75",  # near 0, JS is KL / 4: what the attack leaves of KL_own
    "attack-weak": f"{DUAL} --attack-divergence kl --attack-coef 0.1",
    "eq19": f"{DUAL} --attack-divergence kl --update-order alternate",
    "eq19-simultaneous": f"{DUAL} --attack-divergence kl",
    "ppo-impoola2": f"ppo_procgen.py {IMPOOLA}",
    "daac-impoola2": f"daac_procgen.py {IMPOOLA}",
    "dualadv-impoola2": f"{DUAL} {IMPOOLA}",
    "distill-impoola2": f"{DISTILL} {IMPOOLA}",
    "wpo": "wpo_spo_procgen.py --algo wpo",
    "spo": "wpo_spo_procgen.py --algo spo",
    "kl": "wpo_spo_procgen.py --algo kl",
    "wpo-zero-one": "wpo_spo_procgen.py --cost zero-one",
    "blind": "benchmark/sweeps/blind_ppo.py",
}
METHODS = (*COMMANDS, *RECIPES)
RECIPE_FLAGS = {"ppg": ("--no-keep-last-rollouts",)}  # or each finished run would keep gigabytes of frames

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
    recipe: str | None = None
    """for a recipe, whose script exists only once with_script() has written it"""


def parse_method(text: str) -> Method:
    """A name from METHODS or `path/to/script.py`. Either may be written `name=... --flag value`."""
    text = text.strip()
    if text.endswith(".py") and Path(text).is_file():  # whatever else its path holds
        return Method(Path(text).stem, Path(text).resolve())

    head = re.split(r"\s+--", text)[0]
    tail = text.removeprefix(head)
    name, _, target = head.rpartition("=")
    flags = split_flags(tail)

    known = target.strip().lower().replace("_", "-")
    if known in METHODS:
        method = our_method(known)
        return replace(method, name=name or known + tail, flags=method.flags + flags)

    script = find_script(target.strip())
    return Method(name or script.stem, script.resolve(), flags)


def our_method(name: str) -> Method:
    if name in RECIPES:
        return Method(name, Path(script_name(name)), RECIPE_FLAGS.get(name, ()), recipe=name)
    script, *flags = COMMANDS[name].split()
    return Method(name, ROOT / script, tuple(flags), PROCGEN_FLAGS.get(name, ()))


def find_script(text: str) -> Path:
    """In the current folder, or else among ours."""
    path = Path(text).expanduser()
    for candidate in (path, ROOT / path):
        if candidate.is_file():
            return candidate
    require(path.suffix == ".py", f"method {text!r} is neither a script nor one of: {', '.join(METHODS)}")
    raise RunError(f"method {text!r}: there is no file {path}")


def split_flags(text: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(text))
    except ValueError as error:
        raise RunError(f"cannot read the flags {text!r}: {error}") from None


def with_script(method: Method, out: Path) -> Method:
    """The method, ready to run. A recipe's script is written under `out`, where every node of a cluster finds it."""
    if method.recipe is None:
        return method
    try:
        source = script_source(method.recipe)
    except PatchError as error:
        raise RunError(str(error)) from None
    return replace(method, script=write_script(method.script.name, source, out))


def write_script(name: str, source: str, out: Path) -> Path:
    """If the file held anything else, such as an earlier release's script, that is kept beside it."""
    path = out.resolve() / "scripts" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    put_back(path, source)
    return path
