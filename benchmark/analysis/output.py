"""A report's files: tables as Markdown and LaTeX, figures, CSV, and the record of which are the report's own."""

import hashlib
import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from benchmark.analysis.comparison import REASONS
from benchmark.analysis.markup import latex, markdown, markdown_table, spreadsheet
from benchmark.analysis.plotting import LETTER_WIDTH, LINE_HEIGHT, printed, save_figure
from benchmark.common.cli import require

RECORD = ".report.json"  # the hash of each file that the last report wrote
PAPER_FILES = {"normalised_curves": "figure1", "test_curves": "figure5", "train_curves": "figure6", "returns": "table1"}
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
    ranked: dict[str, int] = field(default_factory=dict)
    """the columns whose best cell is bold: 1 where that is the highest, and -1 the lowest"""
    across: bool = False
    """whether the best is that of each row, and not of each column"""

    def __post_init__(self) -> None:
        for reason, meaning in REASONS.items():
            if (self.cells == reason).any(axis=None):
                self.caption += f" {reason.capitalize()}: {meaning}."
        if any("(n=" in cell for cell in self.cells.to_numpy().flat):
            self.caption += " Where only some seeds have a number, n counts them."

    def markdown(self) -> str:
        rows = [[self.cells.columns.name, *self.cells], *self.cells.itertuples(name=None)]
        return f"{markdown(self.caption)}\n\n{markdown_table(rows)}"

    def latex(self) -> str:
        cells = self.cells.map(latex).replace(r"(?<![^ ])(\{\[\})?-(?=\d)", r"\1$-$", regex=True)
        merits = pd.DataFrame(index=cells.index)
        for column, sign in self.ranked.items():  # by the number as it is printed, so that ties share the bold
            merits[column] = sign * self.cells[column].str.extract(r"^(-?\d+\.\d+)")[0].astype(float)
        rivals = merits.T if self.across else merits
        best = (rivals == rivals.max()) & (rivals.count() > 1)
        bold = (best.T if self.across else best).reindex(columns=cells.columns, fill_value=False).astype(bool)

        styler = cells.mask(bold, r"\textbf{\boldmath " + cells + "}").style
        styler.format_index(latex, axis="index").format_index(latex, axis="columns")
        tabular = styler.to_latex(hrules=True, column_format="l" + "r" * cells.shape[1])
        caption = f"{self.caption} The best measured value is in bold." if bold.any(axis=None) else self.caption
        return LATEX % (latex(caption), self.label, tabular.strip())


@dataclass
class Output:
    folder: Path
    titles: bool
    paper: bool
    warnings: list[str]

    def name(self, usual: str) -> str:
        return PAPER_FILES.get(usual, usual) if self.paper else usual

    def write(self, name: str, paragraphs: list[str]) -> None:
        (self.folder / name).write_text("\n\n".join(paragraphs) + "\n", encoding="utf-8")

    def csv(self, name: str, table: pd.DataFrame, float_format: str = "%.4f") -> None:
        safe = table.assign(**table.select_dtypes(exclude="number").map(spreadsheet))
        safe.to_csv(self.folder / f"{self.name(name)}.csv", index=False, float_format=float_format)

    def tables(self, name: str, tables: list[Table]) -> list[str]:
        """NAME.md has them all, and NAME.tex the first. Each file has the warnings, since it may travel alone."""
        name = self.name(name)
        warnings = [f"Warning: {warning}" for warning in self.warnings]
        for table in tables:
            stem = name if table is tables[0] else f"{name}_{table.label.removeprefix(name.replace('_', '-') + '-')}"
            self.write(f"{stem.replace('-', '_')}.tex", [table.latex(), *(f"% {latex(line)}" for line in warnings)])
        paragraphs = [table.markdown() for table in tables]
        self.write(f"{name}.md", [*paragraphs, *map(markdown, warnings)])
        return paragraphs

    def figure(self, name: str, figure: Figure, title: str, protocol: str) -> str:
        """Writes a PNG and a PDF, and returns the Markdown that shows it."""
        lines = [title, protocol, "See the warnings in the report"] if self.warnings else [title, protocol]
        if self.titles:
            text = "\n".join(printed(line, int(figure.get_figwidth() / LETTER_WIDTH)) for line in lines)
            figure.suptitle(text, fontsize=10)
            figure.set_figheight(figure.get_figheight() + LINE_HEIGHT * len(text.splitlines()))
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

    record = folder / RECORD
    earlier = json.loads(record.read_bytes()) if record.exists() else {}
    for name, _ in hashes(folder, set(earlier) - names).items() & earlier.items():
        (folder / name).unlink()
    for name in names:
        shutil.copyfile(draft / name, folder / name)
    record.write_text(json.dumps(hashes(draft, names), sort_keys=True))
