"""Add today's scripts and recipes to benchmark/folders/releases.json, the list of the code that counts as ours.

Run it before you publish a change to a script. Sweeps then keep the runs of earlier releases, and evaluate.py needs no
--trust for them. Do not run it on a private edit, whose runs would then be taken for those of the released script.
"""

import json
import subprocess
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path, PurePosixPath

import tyro

from benchmark.folders.code import BLIND, RELEASES_FILE, Release, read_source, releases
from benchmark.folders.syntax import code_id, part_ids, sha256
from benchmark.recipes.build import RECIPES, script_name, script_source

ROOT = Path(__file__).resolve().parents[1]
SCRIPTS = ("ppo_procgen.py", "ppo_dualadv_procgen.py", "daac_procgen.py", "wpo_spo_procgen.py", "wpo_spo.py")


def git(*words: str) -> str:
    return subprocess.run(["git", *words], cwd=ROOT, check=True, capture_output=True).stdout.decode()


def todays_sources() -> Iterator[tuple[str, str]]:
    """Each script's name and text."""
    for path in [*(ROOT / name for name in SCRIPTS), *ROOT.glob(f"benchmark/**/{BLIND}")]:
        yield path.name, read_source(path)
    for method in RECIPES:
        yield script_name(method), script_source(method)


def past_sources(commit: str) -> Iterator[tuple[str, str]]:
    """The same for each version of the five scripts and the blind control, up to this commit."""
    changes = git("log", "--reverse", "--format=", "--raw", "--no-renames", commit, "--", *SCRIPTS, f"*/{BLIND}")
    for line in changes.splitlines():
        _, _, _, blob, status, path = line.split()
        if status != "D":
            yield PurePosixPath(path).name, git("show", blob)


def main(history: str | None = None) -> None:
    """Record our scripts as they are now.

    Args:
        history: first record every version of the scripts up to this commit
    """
    known = {release.sha256: release for release in releases()} if RELEASES_FILE.exists() else {}
    sources = [*past_sources(history), *todays_sources()] if history else todays_sources()
    for name, source in sources:
        if sha256(source) not in known:
            known[sha256(source)] = Release(name, sha256(source), code_id(source), **asdict(part_ids(source)))
            print(f"Recorded {name} {sha256(source)[:8]}")

    lines = ",\n".join(json.dumps(asdict(release)) for release in known.values())
    RELEASES_FILE.write_text(f"[\n{lines}\n]\n")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
