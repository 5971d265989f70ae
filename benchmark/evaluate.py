"""Measure runs' returns on training levels and on unseen ones, and how far their policies shift when only looks change.

Each run is played by the script that trained it, and its folder gets evaluation.json and episodes.csv. A run of
wpo_spo.py gets its return with sampled and with greedy actions. A run whose evaluation is up to date is skipped.
"""

import contextlib
import json
import re
import sys
import traceback
from datetime import datetime
from pathlib import Path

import torch

from benchmark.analysis.intervals import Estimate
from benchmark.cli import is_user_error, parse, plain_errors
from benchmark.evaluation.pixels import Evaluation
from benchmark.evaluation.saved import Request as Args
from benchmark.evaluation.saved import SavedRun
from benchmark.evaluation.vectors import evaluate_policy
from benchmark.evaluation.video import encode_mp4, film

ENDINGS = r"\.json|\.csv|-(agent\d+|(test_)?(sampled|greedy))\.(gif|mp4)"  # of one evaluation's files


def show_estimates(record: dict, prefix: str = "") -> None:
    for name, value in record.items():
        if isinstance(value, dict) and "low" in value:
            print(f"  {prefix + name:52} {Estimate(**value).text()}")
        elif isinstance(value, dict):
            show_estimates(value, f"{prefix}{name}.")


def show(record: dict) -> None:
    print(f"After {record['global_step']:,} steps, on {record['episodes']} episodes each, with 95% intervals:")
    show_estimates(record)
    for entry in record.get("agents", []):
        print(f"Agent {entry['agent']} on {entry['game']}{', trained jointly' if record['joint'] else ''}")
        show_estimates({key: entry[key] for key in ("returns", "normalised_returns", "gap", "entropy", "policy_shift")})
        if entry["gap"]["value"] is None:
            print("  A gap needs an env with levels, and training and test returns on one scale.")
        for name in entry["unchanged"]:
            print(f"  {name} changes no frame of {entry['game']}, so it has no number.")
    if record.get("unseen") is False:
        print("The test levels are not held out: they were named, or training could draw any level.")


def keep_earlier(folder: Path, suffix: str) -> None:
    kept = folder / "replaced" / datetime.now().strftime("%Y%m%d-%H%M%S.%f")
    for path in folder.iterdir():
        if re.fullmatch(f"(evaluation|episodes){re.escape(suffix)}({ENDINGS})", path.name):
            kept.mkdir(parents=True, exist_ok=True)
            print(f"The earlier {path.name} is now {path.rename(kept / path.name)}")


def write(path: Path, data: bytes) -> None:
    path.with_suffix(".partial").write_bytes(data)
    path.with_suffix(".partial").replace(path)
    print(f"Wrote {path.name}")


@torch.no_grad()
def evaluate(run: SavedRun) -> None:
    """With --edited, no evaluation is up to date, since the env may have changed again."""
    args = run.request
    stem = run.folder / f"evaluation{args.suffix()}"
    table = run.folder / f"episodes{args.suffix()}.csv"
    settings = {"format_version": 2, "run_id": run.config.get("run_id"), "global_step": run.step, "step": args.step}
    settings |= {"env_id": run.config["settings"]["env_id"], "episodes": args.episodes, "seed": args.seed}
    settings["edited"] = args.edited
    record = {}
    with contextlib.suppress(FileNotFoundError, ValueError):
        record = json.loads(Path(f"{stem}.json").read_bytes())

    has_same_settings = settings.items() <= record.items() and not args.edited
    if has_same_settings and record["robustness"] >= args.robustness and table.exists():
        print(f"{stem.name}.json is up to date.")
    else:
        gifs: dict[str, bytes] = {}
        results, episodes = Evaluation(run).results() if "tasks" in run.config else evaluate_policy(run, gifs)
        if not has_same_settings or record["robustness"] > args.robustness:
            keep_earlier(run.folder, args.suffix())
        record = settings | {"robustness": args.robustness} | results
        for ending, gif in gifs.items():
            write(Path(f"{stem}{ending}"), gif)
        write(table, episodes.to_csv(index=False).encode())
        write(Path(f"{stem}.json"), json.dumps(record, indent=2, default=repr).encode())
    show(record)

    for entry in record.get("agents", []):
        video = Path(f"{stem}-agent{entry['agent']}.mp4")
        if args.video and not video.exists():
            write(video, encode_mp4(film(run, entry["agent"])))


def main(args: Args) -> None:
    folders = []
    for folder in args.runs:  # one without any run is taken for a run, whose error then says what it lacks
        found = {path.parent for path in folder.rglob("checkpoint.pt")}
        folders += [folder] if folder in found or not found else sorted(found)
    errors = []
    for number, folder in enumerate(folders, 1):
        print(f"[{number}/{len(folders)}] {folder}", flush=True)
        try:
            evaluate(SavedRun(folder, args))
        except Exception as error:  # it is listed at the end, and the other runs go on
            if not is_user_error(error):
                traceback.print_exc()
            print("Failed.")
            errors.append(f"error: {folder}: {error}")
    if errors:
        sys.exit("\n".join(errors))


if __name__ == "__main__":
    with plain_errors():
        main(parse(Args, __doc__))
