"""What every command shares: how it reads its flags, and how it ends on an error that the user can fix."""

import contextlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import tyro
from tyro.constructors import ConstructorRegistry, PrimitiveConstructorSpec, PrimitiveTypeInfo


class UserError(Exception):
    """A problem that the user can fix, shown without a traceback."""


def require(condition: Any, problem: str) -> None:
    if not condition:
        raise UserError(problem)


def is_user_error(error: BaseException) -> bool:
    """Each copy of a script has a RunError class of its own, so that one is known by its name."""
    return isinstance(error, UserError | OSError) or type(error).__name__ == "RunError"


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        if is_user_error(error):
            sys.exit(f"error: {error}")
        raise


def read_count(words: list[str]) -> int:
    number = float(words[0])
    return int(number) if number.is_integer() else int(words[0])


def read_path(words: list[str]) -> Path:
    if not words[0].strip() or re.match(r"\w+://", words[0]):
        raise ValueError(f"{words[0]!r} is not a local path")
    return Path(words[0]).expanduser()


def flag_reader(info: PrimitiveTypeInfo) -> PrimitiveConstructorSpec | None:
    """Counts may be written 50e6, paths with ~, and choices in any letter case."""
    if info.type is int:
        return PrimitiveConstructorSpec(1, "INT", read_count, lambda x: type(x) is int, lambda x: [str(x)])
    if info.type is Path:
        return PrimitiveConstructorSpec(1, "PATH", read_path, lambda x: isinstance(x, Path), lambda x: [str(x)])
    if get_origin(info.type) is not Literal:
        return None
    choices = get_args(info.type)

    def read_choice(words: list[str]) -> str:
        choice = words[0].lower().replace("_", "-")
        if choice not in choices:
            raise ValueError(f"{words[0]!r} is not one of: {', '.join(choices)}")
        return choice

    return PrimitiveConstructorSpec(1, "{" + ",".join(choices) + "}", read_choice, choices.__contains__, lambda x: [x])


def parse(kind: Any, description: str | None, argv: list[str] | None = None) -> Any:
    registry = ConstructorRegistry()
    registry.primitive_rule(flag_reader)
    return tyro.cli(kind, args=argv, description=description, registry=registry)
