"""Time the report on full-length runs of made-up data, which is then deleted. Exits 1 over 30 s a 72 runs, or 1 GB."""

import itertools
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tyro

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from benchmark.analysis.fake_runs import write_fake_run
from benchmark.sweeps.presets import PRESETS

ITERATIONS = 50_000_000 // (64 * 256)


def write_runs(folder: Path, copies: int = 1) -> None:
    paper, rng = PRESETS["paper"], np.random.default_rng(0)
    for method, game, seed in itertools.product(paper.methods, paper.games, paper.seeds):
        noise = rng.normal(size=(ITERATIONS, 2 if method == "dualadv" else 1))
        returns = np.linspace(0, rng.uniform(5, 15), ITERATIONS)[:, None] + noise
        run = write_fake_run(folder / f"{game}__{method}__{seed}", method, game, seed, returns)
        config = json.loads((run / "config.json").read_text())
        for other in range(seed + 3, 3 * copies + 1, 3):
            (copy := folder / f"{game}__{method}__{other}").mkdir()
            config["settings"]["seed"] = other
            (copy / "config.json").write_text(json.dumps(config))
            os.link(run / "metrics.csv", copy / "metrics.csv")


def main(copies: int = 1) -> None:
    """`copies` multiplies the paper's 72 runs."""
    with tempfile.TemporaryDirectory() as folder:
        write_runs(Path(folder), copies)
        command = [sys.executable, str(Path(__file__).with_name("report.py")), folder]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds, gigabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
    print(f"{72 * copies} runs of {ITERATIONS:,} iterations: {seconds:.1f} CPU-seconds, at most {gigabytes:.2f} GB")
    sys.exit(seconds > 30 * copies or gigabytes > 1)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
