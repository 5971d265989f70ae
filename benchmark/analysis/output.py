"""A report's files: tables as Markdown and LaTeX, figures, CSV, and the record of which are the report's own."""

import hashlib
import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from benchmark.analysis.markup import latex, markdown, markdown_table, spreadsheet
from benchmark.analysis.plotting import add_title, save_figure
from benchmark.common.cli import require

PAPER_FILES = {"normalised_curves": "figure1", "test_curves": "figure5", "train_curves": "figure6", "returns": "table1"}
REASONS = {  # what a table says in place of a number, and what that means
    "no runs": "the method has no run on a game",
    "no episodes": "no episode ended in the steps that are scored",
    "diverged": "every run on a game stopped at a number that was not finite",
    "not comparable": "PLR's train return is over the levels that it chose, so neither that nor its gap is shown",
    "two scales": "the training and test tasks have different ranges of return, so there is no gap",
    "seen levels": "the test levels include training levels, so there is no gap",
    "other task": "the method did not play the baseline's task, so the two are not compared",
    "not published": "the source lacks a game for that method",
    "only means": "this needs each run's score, and the source has one number for a game",
    "not measured": "on some game there is no such evaluation, or no range by which to normalise it",
    "no effect": "the option changes no frame of that game",
}
LATEX = r"""%% Needs \usepackage{booktabs,graphicx}
\begin{table}[htbp]
\centering
\caption{%s}
\label{tab:%s}\smallskip
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%%
%s}
\end{table}
"""


@dataclass
class Table:
    label: str
    caption: str
    cells: pd.DataFrame
    """of text. The name of its columns stands in the corner"""

    def __post_init__(self) -> None:
        for reason, meaning in REASONS.items():
            if (self.cells == reason).any(axis=None):
                self.caption += f" {reason.capitalize()}: {meaning}."
        if any("(n=" in cell for cell in self.cells.to_numpy().flat):
            self.caption += " Where only some seeds have a number, n counts them."

    def markdown(self) -> str:
        rows = [[self.cells.columns.name, *self.cells], *self.cells.itertuples(name=None)]
        return f"{markdown(self.caption)}\n\n{markdown_table(rows)}"

    def latex(self, label: str) -> str:
        cells = self.cells.map(latex).replace(r"(?<![^ ])(\{\[\})?-(?=\d)", r"\1$-$", regex=True)  # true minus signs
        styler = cells.style.format_index(latex, axis="index").format_index(latex, axis="columns")
        tabular = styler.to_latex(hrules=True, column_format="l" + "r" * cells.shape[1])
        return LATEX % (latex(self.caption), label, tabular.strip())


@dataclass
class Output:
    folder: Path
    titles: bool
    paper: bool
    warnings: list[str]
    prefix: str = ""

    def name(self, usual: str) -> str:
        return self.prefix + (PAPER_FILES.get(usual, usual) if self.paper else usual)

    def write(self, name: str, paragraphs: list[str]) -> None:
        (self.folder / name).write_text("\n\n".join(paragraphs) + "\n", encoding="utf-8")

    def csv(self, name: str, table: pd.DataFrame, float_format: str = "%.4f") -> None:
        safe = table.assign(**table.select_dtypes(exclude="number").map(spreadsheet))
        safe.to_csv(self.folder / f"{self.name(name)}.csv", index=False, float_format=float_format)

    def tables(self, name: str, tables: list[Table]) -> list[str]:
        """NAME.md has them all, and NAME.tex the first. Each file has the warnings, since it may travel alone."""
        name = self.name(name)
        warnings = [f"Warning: {warning}" for warning in dict.fromkeys(self.warnings)]
        for table in tables:
            stem = name if table is tables[0] else f"{name}_{table.label}"
            self.write(f"{stem}.tex", [table.latex(stem), *(f"% {latex(line)}" for line in warnings)])
        paragraphs = [table.markdown() for table in tables]
        self.write(f"{name}.md", [*paragraphs, *map(markdown, warnings)])
        return paragraphs

    def figure(self, name: str, figure: Figure, title: str, protocol: str) -> str:
        """Writes a PNG and a PDF, and returns the Markdown that shows it."""
        if self.titles:
            add_title(figure, [title, protocol, "See the report's warnings"] if self.warnings else [title, protocol])
        save_figure(figure, self.folder / self.name(name))
        return f"![{markdown(title)}]({self.name(name)}.png)"


def hashes(folder: Path, names: set[str]) -> dict[str, str]:
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in folder.iterdir() if path.name in names}


def replace_report(draft: Path, folder: Path, inputs: tuple[Path, ...]) -> None:
    """Copy a whole report into `folder`, and remove those of the last one's files that nobody has changed since."""
    names = {path.name for path in draft.iterdir()}
    for path in inputs:
        is_in_the_way = path.name in names and path.expanduser().resolve().parent == folder.resolve()
        require(not is_in_the_way, f"the report would write over --published {path}. Rename it, or change --out.")

    folder.mkdir(parents=True, exist_ok=True)
    record = folder / ".report.json"
    earlier = json.loads(record.read_bytes()) if record.exists() else {}
    for name, _ in hashes(folder, set(earlier) - names).items() & earlier.items():
        (folder / name).unlink()
    for name in names:
        shutil.copyfile(draft / name, folder / name)
    record.write_text(json.dumps(hashes(draft, names), sort_keys=True))
