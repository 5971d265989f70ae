"""A method is a script with flags. This names ours, and reads a user's."""

import re
import shlex
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from benchmark.common.scripts import ROOT, inspectable

DUAL = "ppo_dualadv_procgen.py"
PRINTED = f"{DUAL} --attack-divergence kl"
METHODS = {
    "ppo": "ppo_procgen.py",
    "daac": "daac_procgen.py",
    "dualadv": DUAL,
    **{algo: f"wpo_spo_procgen.py --algo {algo}" for algo in ("wpo", "spo", "kl")},
    "wpo-zero-one": "wpo_spo_procgen.py --cost zero-one",
    "dropout": "ppo_procgen.py --dropout 0.075",  # VSOP-3D's rate; MDPO's authors do not give theirs
    "blind": "benchmark/sweeps/blind_ppo.py",
    "distill": f"{DUAL} --alpha 0 --distill-coef 1",
    "alpha-0.1": f"{DUAL} --alpha 0.1",
    "alpha-10": f"{DUAL} --alpha 10",
    "no-attack": f"{DUAL} --attack-coef 0",
    "no-attack-alternate": f"{DUAL} --attack-coef 0 --update-order alternate",
    "weak-defence": f"{DUAL} --attack-coef 0 --alpha 0.75",  # near 0, JS is KL / 4: what the attack leaves of KL_own
    "eq19": f"{PRINTED} --update-order alternate",
    "eq19-weak": f"{PRINTED} --update-order alternate --attack-coef 0.1",
    "eq19-simultaneous": PRINTED,
    "attack-js": DUAL,
    "attack-weak": f"{PRINTED} --attack-coef 0.1",
    "attack-normed": f"{PRINTED} --norm-features",
}
ENCODERS = {  # impoola2 has its authors' settings
    "impoola": "--encoder impoola",
    "wide": "--encoder-width 2",
    "impoola2": "--encoder impoola --encoder-width 2 --encoder-init pytorch --gamma 0.99 --learning-rate 3.5e-4",
    "impoola4": "--encoder impoola --encoder-width 4",
}
METHODS |= {
    f"{method}-{encoder}": f"{METHODS[method]} {flags}"
    for method in ("ppo", "daac", "dualadv", "distill")
    for encoder, flags in ENCODERS.items()
}


@dataclass(frozen=True)
class Method:
    name: str
    script: Path
    flags: tuple[str, ...] = ()


def parse_method(text: str) -> Method:
    """A name from METHODS or `path/to/script.py`. Either may be written `name=... --flag value`."""
    known = re.fullmatch(r"(?:((?:(?!\s--).)+?)=)?([\w.-]+)(\s+-.*)?", text.strip())
    if known and (name := known[2].lower()) in METHODS:
        script, *flags = METHODS[name].split()
        return Method(known[1] or name + (known[3] or ""), ROOT / script, (*flags, *split_flags(known[3] or "")))
    if Path(text).is_file():
        return Method(Path(text).stem, Path(text).resolve())
    match = re.fullmatch(r"(?:(.+?)=)?([^=]+?\.py)(\s+-.*)?", text)
    if not match:
        sys.exit(f"error: method {text!r} is neither a script nor one of: {', '.join(METHODS)}")
    name, path = match[1], Path(match[2]).expanduser()
    if not (path.is_file() or (ROOT / path).is_file()):
        sys.exit(f"error: method {text!r}: there is no file {path}")
    return Method(name or path.stem, path.resolve() if path.is_file() else ROOT / path, split_flags(match[3] or ""))


def split_flags(text: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(text))
    except ValueError as error:
        sys.exit(f"error: cannot read the flags {text!r}: {error}")


def apply_grid(methods: list[Method], grid: Iterable[str]) -> list[Method]:
    """Each `flag=a,b,c` turns every method that has the flag into one for each value, named `method flag=a`."""
    for axis in grid:
        name, _, listed = (part.strip() for part in axis.partition("="))
        name, values = name.lstrip("-").replace("_", "-").lower(), [v.strip() for v in listed.split(",") if v.strip()]
        if not (name and values):
            sys.exit(f"error: --grid takes flag=value,value, such as alpha=0.3,1,3, not {axis!r}")
        modules = [inspectable(method.script) for method in methods]
        has_it = [not module or name.replace("-", "_") in module.Args.__annotations__ for module in modules]
        if not any(has_it):
            sys.exit(f"error: --grid {axis}: none of the methods has a flag --{name}")
        methods = [
            Method(f"{method.name} {name}={value}", method.script, (*method.flags, grid_flag(name, value)))
            if has
            else method
            for method, has in zip(methods, has_it)
            for value in (dict.fromkeys(values) if has else [""])
        ]
    return methods


def grid_flag(name: str, value: str) -> str:
    return {"true": f"--{name}", "false": f"--no-{name}"}.get(value.lower(), f"--{name}={value}")
