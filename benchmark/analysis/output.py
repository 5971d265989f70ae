"""A report's files: tables as Markdown and LaTeX, figures, CSV, and the record of which are the report's own."""

import hashlib
import json
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import yaml
from matplotlib.figure import Figure

from benchmark.analysis.comparison import Comparison
from benchmark.analysis.markup import escaped, latex, latex_table, markdown, markdown_table
from benchmark.analysis.plotting import save_figure
from benchmark.analysis.tables import Table
from benchmark.cli import require

TEXTS = yaml.safe_load(Path(__file__).with_name("texts.yaml").read_bytes())
PAPER_FILES = {"normalised_curves": "figure1", "test_curves": "figure5", "train_curves": "figure6", "returns": "table1"}


@dataclass
class Output:
    comparison: Comparison
    folder: Path
    titles: bool
    paper: bool

    def path(self, name: str, ending: str = "") -> Path:
        env = "" if self.comparison.on_pixels else f"{self.comparison.games[0]}_"
        stem = re.sub(r"[^\w-]", "_", env + (PAPER_FILES.get(name, name) if self.paper else name))
        return self.folder / f"{stem}{ending}"

    def csv(self, name: str, table: pd.DataFrame, float_format: str = "%.4f") -> None:
        """A spreadsheet would run text that starts like a formula."""
        text = table.select_dtypes(exclude="number").map(lambda cell: escaped(cell, str), "ignore")
        safe = table.assign(**text.replace(r"^(?=[-=+@])", "'", regex=True))
        safe.to_csv(self.path(name, ".csv"), index=False, float_format=float_format)

    def caption(self, table: Table) -> str:
        notes = [note for mark, note in TEXTS["footnotes"].items() if table.cells.stack().str.contains(mark).any()]
        return " ".join([f"{table.title}: {self.comparison.protocol}.", self.comparison.note, *notes])

    def markdown(self, table: Table) -> str:
        return f"{markdown(self.caption(table))}\n\n{markdown_table(table.cells)}"

    def tables(self, name: str, tables: list[Table]) -> list[str]:
        """NAME.md has them all, and NAME.tex the first. Each file has the warnings, since it may travel alone."""
        warnings = [f"Warning: {warning}" for warning in dict.fromkeys(self.comparison.warnings)]
        comments = "".join(f"% {latex(line)}\n" for line in warnings)
        for table in tables:
            path = self.path(name, ".tex" if table is tables[0] else f"_{table.label}.tex")
            text = TEXTS["latex"] % (latex(self.caption(table)), path.stem, latex_table(table.cells))
            path.write_text(text + comments, "utf-8")
        paragraphs = list(map(self.markdown, tables))
        self.path(name, ".md").write_text("\n\n".join([*paragraphs, *map(markdown, warnings)]) + "\n", "utf-8")
        return paragraphs

    def figure(self, name: str, figure: Figure, title: str) -> str:
        """Writes a PNG and a PDF, and returns the Markdown that shows it."""
        lines = [title, self.comparison.protocol, "See the report's warnings" if self.comparison.warnings else ""]
        save_figure(figure, self.path(name), lines if self.titles else [], self.comparison.note)
        return f"![{markdown(title)}]({self.path(name).name}.png)"


def replace_report(draft: Path, folder: Path, inputs: tuple[Path, ...]) -> None:
    """Copy a whole report into `folder`, and remove those of the last one's files that nobody has changed since."""
    hashes = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in draft.iterdir()}
    for path in inputs:
        is_in_the_way = path.name in hashes and path.resolve().parent == folder.resolve()
        require(not is_in_the_way, f"the report would write over --published {path}. Rename it, or change --out.")

    folder.mkdir(parents=True, exist_ok=True)
    record = folder / ".report.json"
    earlier = json.loads(record.read_bytes()) if record.exists() else {}
    for path in folder.iterdir():
        if path.name in earlier and earlier[path.name] == hashlib.sha256(path.read_bytes()).hexdigest():
            path.unlink()
    for name in hashes:
        shutil.copyfile(draft / name, folder / name)
    record.write_text(json.dumps(hashes, sort_keys=True))
