"""The joystick study as a sweep: a search over step sizes, then the seeds at each method's best."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path

import pandas as pd

from benchmark.studies.joystick import report
from benchmark.studies.joystick.design import METHODS, SEARCH_SEED, STEP_SIZES, TASKS, Trial
from benchmark.sweeps.jobs import Request
from benchmark.sweeps.sweep import Options, Sweep
from ppo_procgen import require


@dataclass
class Args(Options):
    """Does knowing the joystick's geometry help WPO? Flags after `--` go to every script."""

    tasks: tuple[str, ...] = tuple(TASKS)
    """some of these"""
    seeds: tuple[int, ...] = ()
    """replaces each task's seeds"""


@dataclass
class Study:
    tasks: list[str]
    seeds: tuple[int, ...]
    overrides: list[str]
    out: Path

    def measure(self, trial: Trial) -> dict[str, float] | None:
        return report.measure(trial.request(self.overrides, self.out).run_dir)

    def best_step_size(self, task: str, method: str) -> float | None:
        """By the whole-run mean, and the smallest of any that tie. None until the search has finished."""
        scores = {}
        for size in STEP_SIZES:
            measures = self.measure(Trial(task, method, size, SEARCH_SEED))
            if measures is None:
                return None
            scores[size] = -math.inf if math.isnan(measures["whole_run"]) else measures["whole_run"]
        return max(scores, key=scores.__getitem__)

    def trials_of(self, task: str) -> list[Trial]:
        trials = [Trial(task, method, size, SEARCH_SEED) for method in METHODS for size in STEP_SIZES]
        best = {method: self.best_step_size(task, method) for method in METHODS}
        for seed in dict.fromkeys(self.seeds or TASKS[task].seeds):
            trials += [Trial(task, method, size, seed) for method, size in best.items() if size is not None]
        return trials

    def trials(self) -> list[Trial]:
        return [trial for task in self.tasks for trial in self.trials_of(task)]

    def requests(self) -> list[Request]:
        return [trial.request(self.overrides, self.out) for trial in self.trials()]

    def write_report(self) -> bool:
        rows = []
        missing = []
        for trial in self.trials():
            measures = self.measure(trial)
            if measures is None:
                missing.append(trial)
            else:
                rows.append(asdict(trial) | measures)

        has_results = any(row["seed"] != SEARCH_SEED for row in rows)
        require(has_results, f"{self.out} holds no finished run beyond the search for step sizes")
        report.write_report(pd.DataFrame(rows), missing, self.out)
        return True


def make_sweep(args: Args, overrides: list[str]) -> Sweep:
    tasks = list(dict.fromkeys(task.lower() for task in args.tasks))
    are_known = tasks and set(tasks) <= set(TASKS)
    require(are_known, f"--tasks takes some of {', '.join(TASKS)}, not {' '.join(args.tasks)!r}")
    require(SEARCH_SEED not in args.seeds, f"--seeds cannot hold {SEARCH_SEED}, which chooses the step sizes")

    study = Study(tasks, args.seeds, overrides, args.folder("joystick"))
    return Sweep(study.out, study.requests, study.write_report)
