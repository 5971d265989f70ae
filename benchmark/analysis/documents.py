"""A table with its caption, written as Markdown and as LaTeX."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from benchmark.analysis.latex import latex
from benchmark.analysis.markup import markdown, markdown_table

Place = tuple[int, int]  # row and column, where row 0 is the header
NUMBER = re.compile(r"-?\d+\.\d+")


@dataclass
class Table:
    label: str
    """for LaTeX's \\ref{tab:LABEL}"""
    caption: str
    rows: list[list[str]]
    """the first is the header"""
    bold: list[Place] = field(default_factory=list)

    def embolden_best(self, places: Iterable[Place], lowest: bool = False) -> None:
        """Of these cells, by the number that each starts with. Ties as printed share it."""
        values = {}
        for row, column in places:
            number = NUMBER.match(self.rows[row][column])
            if number:
                values[row, column] = float(number[0])
        if len(values) > 1:
            best = min(values.values()) if lowest else max(values.values())
            self.bold += [place for place, value in values.items() if value == best]

    def markdown(self) -> str:
        return f"{markdown(self.caption)}\n\n{markdown_table(self.rows)}"

    def latex_row(self, row: int) -> str:
        cells = []
        for column, text in enumerate(self.rows[row]):
            if row and column:
                text = re.sub(r"(?<![^ \[])-(?=\d)", "−", text)  # a minus, not a hyphen
            cells.append(rf"\textbf{{\boldmath {latex(text)}}}" if (row, column) in self.bold else latex(text))
        return " & ".join(cells) + r" \\"

    def latex(self) -> str:
        """Needs booktabs and graphicx. A table that is wider than the page is shrunk to fit."""
        caption = self.caption
        if self.bold:
            caption += " The best measured value is in bold."
        columns = "l" + "r" * (len(self.rows[0]) - 1)
        lines = [
            r"\begin{table}[htbp]",
            r"\centering",
            rf"\caption{{{latex(caption)}}}",
            rf"\label{{tab:{self.label}}}\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            self.latex_row(0),
            r"\midrule",
            *map(self.latex_row, range(1, len(self.rows))),
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table}",
        ]
        return "\n".join(lines)


def write_documents(path: Path, tables: list[Table], warnings: list[str]) -> None:
    """PATH.md and PATH.tex. Each carries the warnings, since it may travel without the report."""
    notes = [f"Warning: {warning}" for warning in warnings]
    paragraphs = [table.markdown() for table in tables] + [markdown(note) for note in notes]
    path.with_suffix(".md").write_text("\n\n".join(paragraphs) + "\n", encoding="utf-8")

    lines = [r"% Needs \usepackage{booktabs,graphicx}"]
    lines += [f"% {latex(note)}" for note in notes]
    lines += [table.latex() for table in tables]
    path.with_suffix(".tex").write_text("\n".join(lines) + "\n", encoding="utf-8")
