"""Write an evaluation into its run folder."""

import json
from pathlib import Path
from typing import Any

from ppo_procgen import write_atomically

SETTINGS = {"episodes": "episodes", "seed": "seed", "global_step": "at"}


def write_evaluation(run_dir: Path, stem: str, result: dict[str, Any], gifs: dict[str, bytes]) -> None:
    """STEM.json, and STEM-NAME.gif for each of `gifs`. An earlier one with other settings is renamed after them."""
    files = {".json": json.dumps({"format_version": 1} | result, indent=2).encode() + b"\n"}
    files |= {f"-{name}.gif": gif for name, gif in gifs.items()}
    try:
        earlier = json.loads((run_dir / f"{stem}.json").read_bytes())
        old, new = ("".join(f"-{word}{int(own[key])}" for key, word in SETTINGS.items()) for own in (earlier, result))
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        old = new = ""
    for end, data in files.items():
        if old != new and (run_dir / f"{stem}{end}").exists():
            (run_dir / f"{stem}{end}").replace(run_dir / f"{stem}{old}{end}")
            print(f"The earlier {stem}{end} is now {stem}{old}{end}")
        write_atomically(run_dir / f"{stem}{end}", data)
    print(f"Wrote {', '.join(stem + end for end in files)} in {run_dir}")
