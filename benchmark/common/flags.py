"""The commands' flags, which are read as the scripts read theirs."""

from pathlib import Path
from typing import Annotated, Any

import tyro

from ppo_procgen import RunError, flag_reader, local_folder


def read_folder(words: list[str]) -> Path:
    try:
        return local_folder(words[0])
    except RunError as error:
        raise ValueError(error) from None


Folder = Annotated[Path, tyro.constructors.PrimitiveConstructorSpec(1, "PATH", read_folder, bool, lambda p: [str(p)])]


def parse(kind: type, description: str | None, argv: list[str] | None = None) -> Any:
    (registry := tyro.constructors.ConstructorRegistry()).primitive_rule(flag_reader)
    return tyro.cli(kind, args=argv, description=description, registry=registry)


def split_overrides(argv: list[str]) -> tuple[list[str], list[str]]:
    """A sweep's own arguments, and those after `--`, which are for the scripts."""
    split = argv.index("--") if "--" in argv else len(argv)
    return argv[:split], argv[split + 1 :]
