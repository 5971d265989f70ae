"""The commands' flags, which are read as the scripts read theirs."""

from pathlib import Path
from typing import Annotated, Any

import tyro

from ppo_procgen import RunError, flag_registry, local_folder


def read_folder(words: list[str]) -> Path:
    try:
        return local_folder(words[0])
    except RunError as error:
        raise ValueError(error) from None


FOLDER_READER = tyro.constructors.PrimitiveConstructorSpec(
    nargs=1,
    metavar="PATH",
    instance_from_str=read_folder,
    is_instance=lambda value: isinstance(value, Path),
    str_from_instance=lambda folder: [str(folder)],
)
Folder = Annotated[Path, FOLDER_READER]


def parse(kind: Any, description: str | None, argv: list[str] | None = None) -> Any:
    return tyro.cli(kind, args=argv, description=description, registry=flag_registry())


def split_overrides(argv: list[str]) -> tuple[list[str], list[str]]:
    """A sweep's own arguments, and those after `--`, which are for the scripts."""
    if "--" not in argv:
        return argv, []
    split = argv.index("--")
    return argv[:split], argv[split + 1 :]
