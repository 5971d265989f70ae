"""Read a metrics.csv, and average its columns over ranges of steps."""

import io
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from benchmark.common.cli import UserError, require

REQUIRED = ("global_step", "train_return", "train_episodes")
FINAL_SHARE = 0.1  # the final return is the mean over this last part of a run


def read_metrics(path: Path, columns: Collection[str] = ()) -> pd.DataFrame:
    """The rows in step order, less a last one that a kill cut off. `columns` keeps only those, which is faster."""
    data = path.read_bytes()
    last_line = data.rfind(b"\n") + 1
    if data[last_line:] and data.count(b",", last_line) < data.count(b",", 0, data.find(b"\n")):
        data = data[:last_line]
    try:
        log = pd.read_csv(io.BytesIO(data), usecols=lambda name: name.lower() in columns or not columns, dtype=float)
    except pd.errors.EmptyDataError:
        return pd.DataFrame(columns=REQUIRED, dtype=float)
    except ValueError as error:
        raise UserError(f"{path} is not a table of numbers in UTF-8: {error}") from error

    log.columns = [name.lower() for name in log]
    require(set(REQUIRED) <= set(log), f"{path} must begin with column names and commas, as in {','.join(REQUIRED)}")
    log = log.dropna(how="all")
    require(not log["train_episodes"].hasnans, f"{path} has a row with missing cells")
    return log if log["global_step"].is_monotonic_increasing else log.sort_values("global_step", ignore_index=True)


def bin_means(log: pd.DataFrame, edges: np.ndarray, column: str) -> np.ndarray:
    """The mean in each (edges[i], edges[i + 1]], or NaN. A row's return weighs as much as it has episodes."""
    size = len(edges) - 1
    means = np.full(size, np.nan)
    if column not in log:
        return means

    values = log[column].to_numpy()
    episodes = column.replace("_return", "_episodes")
    weights = log[episodes].to_numpy() if episodes != column and episodes in log else np.ones(len(log))
    bins = np.searchsorted(edges, log["global_step"].to_numpy()) - 1
    keep = (bins >= 0) & (bins < size) & ~np.isnan(values)

    totals = np.bincount(bins[keep], values[keep] * weights[keep], size)
    counts = np.bincount(bins[keep], weights[keep], size)
    return np.divide(totals, counts, out=means, where=counts > 0)


def bin_returns(log: pd.DataFrame, edges: np.ndarray, split: str = "train") -> np.ndarray:
    return bin_means(log, edges, f"{split}_return")


def final_return(log: pd.DataFrame, steps: float, split: str = "train") -> float:
    """The mean return of the episodes that ended in the last tenth of `steps`."""
    edges = np.array([(1 - FINAL_SHARE) * steps, steps])
    return float(bin_returns(log, edges, split)[0])


def fill_gaps(curve: np.ndarray, ends: float | None = np.nan) -> np.ndarray:
    """Bridge the bins in which no episode ended. Those at either end get `ends`, or for None the nearest value."""
    known = np.flatnonzero(~np.isnan(curve))
    if not len(known):
        return curve
    return np.interp(np.arange(len(curve)), known, curve[known], left=ends, right=ends)


def whole_run_mean(curve: np.ndarray) -> float:
    """Every bin weighs the same, however many episodes ended in it."""
    return float(fill_gaps(curve, ends=None).mean())


def last_step(total_timesteps: int, batch_size: int) -> int:
    """A run is finished once it has logged this step: the end of its last whole iteration."""
    return total_timesteps - total_timesteps % batch_size
