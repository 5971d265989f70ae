"""The type of a flag that names a folder to write to."""

import re
from pathlib import Path
from typing import Annotated

import tyro


def local_folder(words: list[str]) -> Path:
    """Path() would read "" as the current folder, and s3://bucket as one named `s3:`."""
    if not words[0].strip() or re.match(r"\w[\w+.-]+://", words[0]):
        raise ValueError(f"{words[0]!r} is not a folder on this machine")
    return Path(words[0])


Folder = Annotated[
    Path,
    tyro.constructors.PrimitiveConstructorSpec(
        1, "PATH", local_folder, lambda p: isinstance(p, Path), lambda p: [str(p)]
    ),
]
