"""Read a metrics.csv, and average its returns over ranges of steps."""

import csv
import io
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

REQUIRED = ("global_step", "train_return", "train_episodes")
CHECKED = (*REQUIRED, "agent", "test_return", "test_episodes")


def read_metrics(path: Path, columns: Collection[str] = (), text: str | None = None) -> pd.DataFrame:
    """The rows in step order, less a last one that was cut off. Any other fault raises a ValueError that names it.

    `columns` keeps only those that it names, which is faster. `text` stands in for the file's contents.
    """
    try:
        text = path.read_text(encoding="utf-8-sig") if text is None else text
        lines = [(n, row) for n, row in enumerate(csv.reader(io.StringIO(text)), 1) if "".join(row).strip()]
    except (OSError, UnicodeError, csv.Error) as error:
        raise ValueError(f"{path} cannot be read as UTF-8 CSV: {error}") from error
    if not lines:
        return pd.DataFrame(columns=REQUIRED, dtype=float)
    header = [name.strip().lower() for name in lines.pop(0)[1]]
    if missing := [name for name in REQUIRED if name not in header]:
        raise ValueError(
            f"{path} has no column {missing[0]}. Its first row must be the column names, separated by commas, "
            f"but starts with {header[0][:40]!r}."
        )
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise ValueError(f"{path} has two columns named {repeated[0]}")
    if lines and len(lines[-1][1]) < len(header) and not text.endswith("\n"):
        lines.pop()
    for number, row in lines:
        if len(row) != len(header):
            raise ValueError(f"{path}, line {number}: {len(row)} fields, but the header has {len(header)}")

    cells = pd.DataFrame([row for _, row in lines], [n for n, _ in lines], header, dtype=object).filter(regex=".")
    cells = cells.filter(items=list(columns)) if columns else cells
    table = cells.apply(pd.to_numeric, errors="coerce").astype(float)
    for name in cells.columns.intersection(CHECKED):
        for number, cell in cells[name][~np.isfinite(table[name])].items():
            if cell.strip() or not name.endswith("_return"):
                raise ValueError(f"{path}, line {number}: {name} is {cell!r}, which is not a plain number")
    if len(wrong := table.index[table["global_step"] % 1 != 0]):
        raise ValueError(f"{path}, line {wrong[0]}: global_step is not a whole number")
    keys = [name for name in ("global_step", "agent") if name in table]
    if len(wrong := table.index[table.duplicated(keys)]):
        raise ValueError(f"{path}, line {wrong[0]}: an earlier row has the same {' and '.join(keys)}")
    return table.sort_values(keys).reset_index(drop=True)


def bin_returns(table: pd.DataFrame, edges: np.ndarray, split: str = "train") -> np.ndarray:
    """The mean return of the episodes that ended in each (edges[i], edges[i + 1]]; NaN where none did."""
    size = len(edges) - 1
    if f"{split}_return" not in table or f"{split}_episodes" not in table:
        return np.full(size, np.nan)
    steps, returns, episodes = (table[c].to_numpy() for c in ("global_step", f"{split}_return", f"{split}_episodes"))
    bins = np.searchsorted(edges, steps) - 1
    keep = (bins >= 0) & (bins < size) & ~np.isnan(returns)
    totals, counts = (np.bincount(bins[keep], weights[keep], size) for weights in (returns * episodes, episodes))
    return np.divide(totals, counts, out=np.full(size, np.nan), where=counts > 0)


def final_return(table: pd.DataFrame, steps: float, split: str = "train") -> float:
    """The mean return of the episodes that ended in the last tenth of `steps`."""
    return float(bin_returns(table, np.array([0.9 * steps, steps]), split)[0])


def whole_run_mean(curve: np.ndarray) -> float:
    """Every bin weighs the same. One in which no episode ended takes its value from its neighbours."""
    return float(pd.Series(curve).interpolate(limit_direction="both").mean())


def last_step(total_timesteps: int, batch_size: int) -> int:
    """A run is finished once it has logged this step: the end of its last whole iteration."""
    return total_timesteps - total_timesteps % batch_size


def fill_gaps(curve: np.ndarray) -> np.ndarray:
    """Bridge the bins in which no episode ended, for drawing."""
    return pd.Series(curve).interpolate(limit_area="inside").to_numpy()
