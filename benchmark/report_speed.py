"""Time the report on 72 full-length runs of made-up data, which is then deleted. Exits 1 over 30 s or 1 GB."""

import itertools
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from benchmark.analysis.fake_runs import write_fake_run
from benchmark.sweeps.presets import PRESETS

ITERATIONS = 50_000_000 // (64 * 256)


def write_runs(folder: Path) -> None:
    paper, rng = PRESETS["paper"], np.random.default_rng(0)
    for method, game, seed in itertools.product(paper.methods, paper.games, paper.seeds):
        noise = rng.normal(size=(ITERATIONS, 2 if method == "dualadv" else 1))
        returns = np.linspace(0, rng.uniform(5, 15), ITERATIONS)[:, None] + noise
        write_fake_run(folder / f"{game}__{method}__{seed}", method, game, seed, returns)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_runs(Path(folder))
        start = time.perf_counter()
        command = [sys.executable, str(Path(__file__).with_name("report.py")), folder]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - start
    gigabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
    print(f"72 runs of {ITERATIONS:,} iterations: {seconds:.1f} s, at most {gigabytes:.2f} GB")
    sys.exit(seconds > 30 or gigabytes > 1)


if __name__ == "__main__":
    main()
