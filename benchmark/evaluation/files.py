"""Print an evaluation, and write it into its run folder."""

import json
import re
from pathlib import Path
from typing import Any

from benchmark.analysis.intervals import Estimate
from ppo_procgen import write_atomically

FORMAT_VERSION = 1
SETTINGS = {"episodes": "episodes", "seed": "seed", "global_step": "at"}  # each with its word in a file's name
ENDINGS = r"\.json|-(agent\d+|(test_)?(sampled|greedy))\.(gif|mp4)"


def stored(estimate: Estimate) -> dict[str, float | None]:
    return {name: None if value is None else round(value, 6) for name, value in estimate._asdict().items()}


def show(result: dict[str, Any], prefix: str = "") -> None:
    for name, value in result.items():
        if "value" in value:
            print(f"  {prefix + name:36}{Estimate(**value).text(3)}", flush=True)
        else:
            show(value, f"{prefix}{name}.")


def settings_in_words(result: dict[str, Any]) -> str:
    return "".join(f"-{word}{int(result[key])}" for key, word in SETTINGS.items())


def keep_earlier(run_dir: Path, stem: str, result: dict[str, Any]) -> None:
    """Rename the files of an earlier evaluation after its settings, if those were others."""
    try:
        earlier = settings_in_words(json.loads((run_dir / f"{stem}.json").read_bytes()))
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return
    if earlier == settings_in_words(result):
        return

    for path in sorted(run_dir.iterdir()):
        ending = path.name.removeprefix(stem)
        if path.name.startswith(stem) and re.fullmatch(ENDINGS, ending):
            kept = path.replace(run_dir / f"{stem}{earlier}{ending}")
            print(f"The earlier {path.name} is now {kept.name}")


def write_evaluation(run_dir: Path, stem: str, result: dict[str, Any], films: dict[str, bytes]) -> None:
    """STEM.json, and STEM-NAME for each of the films."""
    text = json.dumps({"format_version": FORMAT_VERSION} | result, indent=2, default=repr) + "\n"
    files = {f"{stem}.json": text.encode()}
    files |= {f"{stem}-{name}": film for name, film in films.items()}

    keep_earlier(run_dir, stem, result)
    for name, data in files.items():
        write_atomically(run_dir / name, data)
    print(f"Wrote {', '.join(files)} in {run_dir}")
