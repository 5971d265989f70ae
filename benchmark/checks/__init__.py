"""Verdicts against thresholds that were fixed beforehand. Each check ends the preset of its name."""

from pathlib import Path

from benchmark.analysis.runs import Run
from benchmark.folders.formats import logged_steps


def begun_run(run_dir: Path, num_levels: int) -> Run | None:
    """None unless it has logged an iteration on the first so many easy levels, with the game's default options."""
    run = Run(run_dir) if logged_steps(run_dir) else None
    task = {"distribution_mode": "easy", "start_level": 0, "num_levels": num_levels, "options": {}}
    return run if run and task.items() <= run.config["tasks"]["train"].items() else None
