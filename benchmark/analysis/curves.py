"""Read a metrics.csv, and average its columns over ranges of steps."""

import io
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from benchmark.cli import UserError, require

Log = dict[str, np.ndarray]  # the columns of a metrics.csv, by name
HEADER = "global_step,train_return,train_episodes"  # the columns that every log has
FINAL_SHARE = 0.1  # the final return is the mean over this last part of a run


def read_metrics(path: Path, columns: Collection[str] = ()) -> Log:
    """In step order, less a last row that a kill cut off. `columns` keeps only those, which is faster."""
    data = path.read_bytes() or HEADER.encode()
    last_line = data.rfind(b"\n") + 1
    if data[last_line:] and data.count(b",", last_line) < data.count(b",", 0, data.find(b"\n")):
        data = data[:last_line]
    try:
        table = pd.read_csv(io.BytesIO(data), usecols=lambda name: name.lower() in columns or not columns, dtype=float)
    except ValueError as error:
        raise UserError(f"{path} is not a table of numbers in UTF-8: {error}") from error

    log = dict(zip(map(str.lower, table), table.dropna(how="all").to_numpy().T))
    require(set(HEADER.split(",")) <= set(log), f"{path} must begin with column names and commas, as in {HEADER}")
    require(not np.isnan(log["train_episodes"]).any(), f"{path} has a row with missing cells")
    order = np.argsort(log["global_step"], kind="stable")
    return {name: column[order] for name, column in log.items()}


def bin_means(log: Log, edges: np.ndarray, column: str = "train_return") -> np.ndarray:
    """The mean in each (edges[i], edges[i + 1]], or NaN. A row's return weighs as much as it has episodes."""
    size = len(edges) - 1
    values = log.get(column, np.nan * log["global_step"])
    weights = np.ones_like(values)
    if "_return" in column:
        weights = log.get(column.replace("_return", "_episodes"), weights)
    bins = np.searchsorted(edges, log["global_step"]) - 1
    keep = (bins >= 0) & (bins < size) & ~np.isnan(values)

    totals = np.bincount(bins[keep], values[keep] * weights[keep], size)
    counts = np.bincount(bins[keep], weights[keep], size)
    return totals / np.where(counts > 0, counts, np.nan)


def final_return(log: Log, steps: float, column: str = "train_return") -> float:
    """The mean return of the episodes that ended in the last tenth of `steps`."""
    return bin_means(log, np.array([(1 - FINAL_SHARE) * steps, steps]), column).item()


def fill_gaps(curve: np.ndarray, ends: float | None = np.nan) -> np.ndarray:
    """Bridge the bins in which no episode ended. Those at either end get `ends`, or for None the nearest value."""
    known = np.flatnonzero(~np.isnan(curve))
    return np.interp(range(len(curve)), known, curve[known], left=ends, right=ends) if len(known) else curve


def whole_run_mean(curve: np.ndarray) -> float:
    """Every bin weighs the same, however many episodes ended in it."""
    return float(fill_gaps(curve, ends=None).mean())


def last_step(total_timesteps: int, batch_size: int) -> int:
    """A run is finished once it has logged this step: the end of its last whole iteration."""
    return total_timesteps - total_timesteps % batch_size
