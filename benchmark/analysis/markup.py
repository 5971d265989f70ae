"""Tables in Markdown, LaTeX and CSV, in which a user's text stays text."""

import re
from collections.abc import Sequence

LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$", "–": "--"}
LATEX |= {sign: "\\" + sign for sign in "&%$#_{}"} | {sign: "{" + sign + "}" for sign in "[]*`"}
GREEK = "alpha beta gamma delta epsilon zeta eta theta kappa lambda mu nu xi pi rho sigma tau phi chi psi omega"
LATEX |= {letter: f"$\\{name}$" for letter, name in zip("αβγδεζηθκλμνξπρστφχψω", GREEK.split(), strict=True)}

Rows = Sequence[Sequence[str]]  # the first is the header


def markdown(text: str) -> str:
    """An underscore inside a word, or a bracket that no link target follows, is already plain."""
    special = r"[\\`*|~$#!]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[:]"
    escaped = re.sub(special, r"\\\g<0>", " ".join(text.split()))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def latex(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(LATEX))


def spreadsheet(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def markdown_table(rows: Rows) -> str:
    lines = ["| " + " | ".join(map(markdown, row)) + " |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])


def latex_table(caption: str, rows: Rows) -> str:
    lines = [" & ".join(map(latex, row)) + r" \\" for row in rows]
    start = [r"\begin{table}[ht]", r"\centering", rf"\caption{{{latex(caption)}}}"]
    fit = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
    body = [rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}", r"\hline", lines[0], r"\hline", *lines[1:], r"\hline"]
    return "\n".join([*start, fit, *body, r"\end{tabular}}", r"\end{table}"])
