"""Words, Markdown and CSV in which a user's text stays text."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

Rows = Sequence[Sequence[str]]  # the first is the header

# An underscore inside a word, or a bracket that no link target follows, is already plain.
MARKDOWN_SIGNS = re.compile(r"[\\`*|~$#!]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[:]")


def count(number: int, noun: str) -> str:
    """Such as "1 game" and "16 games"."""
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def listed(values: Iterable[Any]) -> str:
    return ", ".join(map(str, sorted(set(values))))


def one_line(text: str) -> str:
    return " ".join(text.split())


def markdown(text: str) -> str:
    escaped = MARKDOWN_SIGNS.sub(r"\\\g<0>", one_line(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def markdown_table(rows: Rows) -> str:
    lines = ["| " + " | ".join(map(markdown, row)) + " |" for row in rows]
    rule = "|---" * len(rows[0]) + "|"
    return "\n".join([lines[0], rule, *lines[1:]])


def image(name: str, description: str) -> str:
    return f"![{description}]({name}.png)"


def spreadsheet(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def write_csv(table: pd.DataFrame, path: Path, float_format: str = "%.4f") -> None:
    safe = table.copy()
    for name in table.select_dtypes(exclude="number"):
        safe[name] = table[name].map(spreadsheet, na_action="ignore")
    safe.to_csv(path, index=False, float_format=float_format)
