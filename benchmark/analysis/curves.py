"""Read a metrics.csv, and average its returns over ranges of steps."""

import csv
import io
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

SPLITS = ("test", "train")
REQUIRED = ("global_step", "train_return", "train_episodes")
CHECKED = (*REQUIRED, "agent", "test_return", "test_episodes")
FINAL_SHARE = 0.1  # the final return is the mean over this last part of a run


def read_metrics(path: Path, columns: Collection[str] = (), text: str | None = None) -> pd.DataFrame:
    """The rows in step order, less a last one that was cut off. Any other fault raises a ValueError that names it.

    `columns` keeps only those that it names, which is faster. `text` stands in for the file's contents.
    """
    try:
        if text is None:
            text = path.read_text(encoding="utf-8-sig")
        lines = filled_lines(text)
    except (OSError, UnicodeError, csv.Error) as error:
        raise ValueError(f"{path} cannot be read as UTF-8 CSV: {error}") from error
    if not lines:
        return pd.DataFrame(columns=REQUIRED, dtype=float)

    header = [name.strip().lower() for name in lines.pop(min(lines))]
    check_header(path, header)
    if lines and not text.endswith("\n") and len(lines[max(lines)]) < len(header):
        del lines[max(lines)]
    for number, row in lines.items():
        if len(row) != len(header):
            raise ValueError(f"{path}, line {number}: {len(row)} fields, but the header has {len(header)}")

    cells = pd.DataFrame(list(lines.values()), index=list(lines), columns=header, dtype=object)
    wanted = [name for name in columns or header if name and name in header]
    return in_step_order(path, as_numbers(path, cells[wanted]))


def filled_lines(text: str, delimiter: str = ",") -> dict[int, list[str]]:
    """The cells of each line of CSV that has any, by the line's number."""
    rows = csv.reader(io.StringIO(text), delimiter=delimiter)
    lines = {}
    for row in rows:
        if "".join(row).strip():
            lines[rows.line_num] = row
    return lines


def check_header(path: Path, header: list[str]) -> None:
    for name in REQUIRED:
        if name not in header:
            raise ValueError(
                f"{path} has no column {name}. Its first row must be the column names, separated by commas, "
                f"but starts with {header[0][:40]!r}."
            )
    for name in header:
        if name and header.count(name) > 1:
            raise ValueError(f"{path} has two columns named {name}")


def as_numbers(path: Path, cells: pd.DataFrame) -> pd.DataFrame:
    """Of the columns that a report needs, only a return may be empty: no episode ended."""
    table = cells.apply(pd.to_numeric, errors="coerce").astype(float)
    for name in cells.columns.intersection(CHECKED):
        not_numbers = cells[name][~np.isfinite(table[name])]
        for number, cell in not_numbers.items():
            if cell.strip() or not name.endswith("_return"):
                raise ValueError(f"{path}, line {number}: {name} is {cell!r}, which is not a plain number")
    return table


def in_step_order(path: Path, table: pd.DataFrame) -> pd.DataFrame:
    fractions = table.index[table["global_step"] % 1 != 0]
    if len(fractions):
        raise ValueError(f"{path}, line {fractions[0]}: global_step is not a whole number")

    keys = [name for name in ("global_step", "agent") if name in table]
    repeats = table.index[table.duplicated(keys)]
    if len(repeats):
        raise ValueError(f"{path}, line {repeats[0]}: an earlier row has the same {' and '.join(keys)}")
    return table.sort_values(keys).reset_index(drop=True)


def bin_returns(table: pd.DataFrame, edges: np.ndarray, split: str = "train") -> np.ndarray:
    """The mean return of the episodes that ended in each (edges[i], edges[i + 1]]; NaN where none did."""
    size = len(edges) - 1
    means = np.full(size, np.nan)
    if f"{split}_return" not in table or f"{split}_episodes" not in table:
        return means

    returns = table[f"{split}_return"].to_numpy()
    episodes = table[f"{split}_episodes"].to_numpy()
    bins = np.searchsorted(edges, table["global_step"].to_numpy()) - 1
    keep = (bins >= 0) & (bins < size) & ~np.isnan(returns)

    totals = np.bincount(bins[keep], returns[keep] * episodes[keep], size)
    counts = np.bincount(bins[keep], episodes[keep], size)
    return np.divide(totals, counts, out=means, where=counts > 0)


def final_return(table: pd.DataFrame, steps: float, split: str = "train") -> float:
    """The mean return of the episodes that ended in the last tenth of `steps`."""
    edges = np.array([(1 - FINAL_SHARE) * steps, steps])
    return float(bin_returns(table, edges, split)[0])


def whole_run_mean(curve: np.ndarray) -> float:
    """Every bin weighs the same. One in which no episode ended takes its value from its neighbours."""
    known = np.flatnonzero(~np.isnan(curve))
    if not len(known):
        return np.nan
    return float(np.interp(np.arange(len(curve)), known, curve[known]).mean())


def fill_gaps(curve: np.ndarray) -> np.ndarray:
    """Bridge the bins in which no episode ended, for drawing. Those at either end stay empty."""
    known = np.flatnonzero(~np.isnan(curve))
    if not len(known):
        return curve
    return np.interp(np.arange(len(curve)), known, curve[known], left=np.nan, right=np.nan)


def last_step(total_timesteps: int, batch_size: int) -> int:
    """A run is finished once it has logged this step: the end of its last whole iteration."""
    return total_timesteps - total_timesteps % batch_size
