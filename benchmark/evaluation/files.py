"""Print an evaluation, and write it into its run folder without losing an earlier one."""

import json
import re
from datetime import datetime
from pathlib import Path
from typing import Any

import pandas as pd

from benchmark.analysis.intervals import Estimate
from benchmark.evaluation.saved import SavedRun

Record = dict[str, Any]
ENDINGS = r"\.json|\.csv|-(agent\d+|(test_)?(sampled|greedy))\.(gif|mp4)"  # of one evaluation's files


def stored(estimate: Estimate) -> Record:
    return {name: None if value is None else round(value, 6) for name, value in estimate._asdict().items()}


def show_estimates(record: Record, prefix: str = "") -> None:
    for name, value in record.items():
        if isinstance(value, dict) and "low" in value:
            print(f"  {prefix + name:48} {Estimate(**value).text()}")
        elif isinstance(value, dict):
            show_estimates(value, f"{prefix}{name}.")


def show(record: Record) -> None:
    print(f"After {record['global_step']:,} steps, on {record['episodes']} episodes each, with 95% intervals:")
    show_estimates(record)
    for entry in record.get("agents", []):
        print(f"Agent {entry['agent']} on {entry['game']}{', trained jointly' if record['joint'] else ''}")
        show_estimates(entry["returns"], "return: ")
        show_estimates(entry["normalised_returns"], "normalised return: ")
        show_estimates({name: entry[name] for name in ("gap", "entropy", "policy_shift")})
        if entry["gap"]["value"] is None:
            print("  A gap needs an env with levels, and training and test returns on one scale.")
        for name in entry["unchanged"]:
            print(f"  {name} changes no frame of {entry['game']}, so it has no number.")
    if record.get("unseen") is False:
        print("The test levels are not held out: they were named, or training could draw any level.")


class Files:
    def __init__(self, run: SavedRun) -> None:
        request = run.request
        self.folder = run.folder
        self.suffix = request.suffix()
        self.settings = {"format_version": 2, "run_id": run.config.get("run_id"), "global_step": run.step}
        self.settings |= {"env_id": run.config["settings"]["env_id"], "episodes": request.episodes}
        self.settings |= {"seed": request.seed, "step": request.step, "edited": request.edited}
        self.robustness = request.robustness
        try:
            self.record: Record = json.loads(self.path(".json").read_bytes())
        except (FileNotFoundError, ValueError):
            self.record = {}

    def path(self, ending: str) -> Path:
        return self.folder / f"{'episodes' if ending.endswith('.csv') else 'evaluation'}{self.suffix}{ending}"

    def has_same_settings(self) -> bool:
        """With --edited, the env may have changed again."""
        return self.settings.items() <= self.record.items() and not self.settings["edited"]

    def is_up_to_date(self) -> bool:
        return self.has_same_settings() and self.record["robustness"] >= self.robustness and self.path(".csv").exists()

    def keep_earlier(self) -> None:
        kept = self.folder / "replaced" / datetime.now().strftime("%Y%m%d-%H%M%S.%f")
        for path in self.folder.iterdir():
            if re.fullmatch(f"(evaluation|episodes){re.escape(self.suffix)}({ENDINGS})", path.name):
                kept.mkdir(parents=True, exist_ok=True)
                print(f"The earlier {path.name} is now {path.rename(kept / path.name)}")

    def write(self, record: Record, episodes: pd.DataFrame, films: dict[str, bytes] | None = None) -> None:
        if not self.has_same_settings() or self.record["robustness"] > self.robustness:
            self.keep_earlier()
        self.record = self.settings | {"robustness": self.robustness} | record
        for ending, film in (films or {}).items():
            self.write_file(ending, film)
        self.write_file(".csv", episodes.to_csv(index=False).encode())
        self.write_file(".json", json.dumps(self.record, indent=2, default=repr).encode())

    def write_file(self, ending: str, data: bytes) -> None:
        self.path(".partial").write_bytes(data)
        self.path(".partial").replace(self.path(ending))
        print(f"Wrote {self.path(ending).name}")
