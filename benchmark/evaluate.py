"""Measure runs' returns on training levels and on unseen ones, and how far their policies shift when only looks change.

Each run is played by the script that trained it, and its folder gets evaluation.json and episodes.csv. A run of
wpo_spo.py gets its return with sampled and with greedy actions. A run whose evaluation is up to date is skipped.
"""

import sys
import traceback
from pathlib import Path

import torch

from benchmark.common.cli import is_user_error, parse, plain_errors
from benchmark.evaluation.files import Files, show
from benchmark.evaluation.pixels import Evaluation
from benchmark.evaluation.request import Request as Args
from benchmark.evaluation.saved import SavedRun
from benchmark.evaluation.vectors import evaluate_policy
from benchmark.evaluation.video import encode_mp4, film


def find_runs(folder: Path) -> list[Path]:
    """A folder without any is taken for a run, whose error then says what it lacks."""
    found = {path.parent for path in folder.rglob("checkpoint.pt")}
    return [folder] if folder in found or not found else sorted(found)


@torch.no_grad()
def evaluate(folder: Path, args: Args) -> None:
    run = SavedRun(folder, args)
    files = Files(run)
    if files.is_up_to_date():
        print(f"{files.path('.json').name} is up to date.")
    elif "tasks" in run.config:
        files.write(*Evaluation(run).results())
    else:
        files.write(*evaluate_policy(run))
    show(files.record)

    for entry in files.record.get("agents", []):
        ending = f"-agent{entry['agent']}.mp4"
        if args.video and not files.path(ending).exists():
            files.write_file(ending, encode_mp4(film(run, entry["agent"])))


def main(args: Args) -> None:
    folders = [run for folder in args.runs for run in find_runs(folder)]
    errors = []
    for number, folder in enumerate(folders, 1):
        print(f"[{number}/{len(folders)}] {folder}", flush=True)
        try:
            evaluate(folder, args)
        except Exception as error:  # it is listed at the end, and the other runs go on
            if not is_user_error(error):
                traceback.print_exc()
            errors.append(f"error: {folder}: {error}")
            print("Failed.")
    if errors:
        sys.exit("\n".join(errors))


if __name__ == "__main__":
    with plain_errors():
        main(parse(Args, __doc__))
