"""--grid: one method for each value of a flag."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace

from benchmark.common.scripts import inspectable
from benchmark.sweeps.methods import Method
from ppo_procgen import require

OPTION_FLAGS = ("env-options", "test-env-options")  # their values are KEY=VALUE


@dataclass
class Axis:
    flag: str
    values: list[str]


def read_axis(text: str) -> Axis:
    """alpha=0.3,1,3 or env-options=use_backgrounds=True,False"""
    name, _, listed = text.partition("=")
    flag = name.strip().lstrip("-").replace("_", "-").lower()
    values = [value.strip() for value in listed.split(",") if value.strip()]
    require(flag and values, f"--grid takes flag=value,value, such as alpha=0.3,1,3, not {text!r}")

    if flag in OPTION_FLAGS:
        require("=" in values[0], f"--grid takes {flag}=KEY=value,value, not {text!r}")
        values = with_keys(values)
    return Axis(flag, list(dict.fromkeys(values)))


def with_keys(values: list[str]) -> list[str]:
    """A value without a key has the key of the one before it."""
    options = []
    key = ""
    for value in values:
        if "=" in value:
            key, _, value = value.partition("=")
        options.append(f"{key}={value}")
    return options


def spell_flag(name: str, value: object) -> str:
    """One word that gives a script's flag this value."""
    flag = name.replace("_", "-")
    if str(value).lower() == "true":
        return f"--{flag}"
    if str(value).lower() == "false":
        return f"--no-{flag}"
    return f"--{flag}={value}"


def has_flag(method: Method, flag: str) -> bool:
    """A script that is not like ours is taken to have every flag."""
    module = inspectable(method.script)
    return module is None or flag.replace("-", "_") in {field.name for field in fields(module.Args)}


def along(method: Method, axis: Axis) -> list[Method]:
    if not has_flag(method, axis.flag):
        return [method]
    variants = []
    for value in axis.values:
        flags = (*method.flags, spell_flag(axis.flag, value))
        variants.append(replace(method, name=f"{method.name} {axis.flag}={value}", flags=flags))
    return variants


def apply_grid(methods: list[Method], grid: Iterable[str]) -> list[Method]:
    """Each `flag=a,b,c` turns every method that has the flag into one for each value, named `method flag=a`."""
    for text in grid:
        axis = read_axis(text)
        is_used = any(has_flag(method, axis.flag) for method in methods)
        require(is_used, f"--grid {text}: none of the methods has a flag --{axis.flag}")
        methods = [variant for method in methods for variant in along(method, axis)]
    return methods
