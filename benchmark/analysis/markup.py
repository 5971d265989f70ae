"""Words, Markdown and LaTeX in which a user's text stays text."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import pandas as pd
from pylatexenc.latexencode import unicode_to_latex

MATHS = "\ue000"  # stands for a $ that opens or closes maths, so that any other $ is text
# An underscore inside a word, or a bracket that no link target follows, is already plain.
MARKDOWN_SIGNS = re.compile(r"[\\`*|~$#!<>&]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[:]")


def count(number: int, noun: str) -> str:
    """Such as "1 game" and "16 games"."""
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def listed(values: Iterable[Any]) -> str:
    return ", ".join(map(str, sorted(set(values))))


def mark_maths(text: str) -> str:
    """By Pandoc's rule, under which "$5 or $6" is text."""
    return re.sub(r"\$(?!\s)([^$]+)(?<!\s)\$(?!\d)", rf"{MATHS}\1{MATHS}", text)


def escaped(text: str, escape: Callable[[str], str]) -> str:
    """On one line, with all but its maths escaped."""
    pieces = " ".join(text.split()).split(MATHS)
    pieces[::2] = map(escape, pieces[::2])
    return "$".join(pieces)


def markdown(text: str) -> str:
    return escaped(text, lambda piece: MARKDOWN_SIGNS.sub(r"\\\g<0>", piece))


def latex(text: str) -> str:
    def escape(piece: str) -> str:
        """Braces keep -- from becoming a dash, and [ or * from being read as part of the line break before it."""
        return re.sub(r"-(?=-)|[\[*]", r"{\g<0>}", unicode_to_latex(piece)).replace("|", r"\textbar{}")

    return escaped(text, escape)


def latex_table(cells: pd.DataFrame) -> str:
    cells = cells.map(latex).replace(r"(?<![^ ])(\{\[\})?-(?=\d)", r"\1$-$", regex=True)  # true minus signs
    styler = cells.style.format_index(latex, axis="index").format_index(latex, axis="columns")
    return styler.to_latex(hrules=True, column_format="l" + "r" * cells.shape[1]).strip()


def markdown_table(cells: pd.DataFrame) -> str:
    """Of text. The name of the columns stands in the corner."""
    rows = [[cells.columns.name, *cells], ["---"] * (1 + cells.shape[1]), *cells.itertuples(name=None)]
    return "\n".join(f"| {' | '.join(map(markdown, row))} |" for row in rows)
