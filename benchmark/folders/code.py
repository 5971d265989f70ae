"""Which code trained a run: one of our own scripts, of any release, or an edited copy."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from benchmark.folders.syntax import code_id, sha256

RELEASES_FILE = Path(__file__).with_name("releases.json")
BLIND = "blind_ppo.py"
LOST = "lost"  # stands for the hash of a script that a run neither recorded nor kept


@dataclass(frozen=True)
class Release:
    """One version of one of our scripts or recipes. The last three fields are its code id and its PartIds."""

    script: str
    sha256: str
    code: str
    envs: str
    network: str


@cache
def releases() -> list[Release]:
    return [Release(**entry) for entry in json.loads(RELEASES_FILE.read_bytes())]


def read_source(path: Path) -> str:
    """With its line ends as they are, which its hash depends on."""
    return path.read_bytes().decode(errors="replace")


def released_as(version: str) -> Release | None:
    """The release whose text has this hash."""
    return next((release for release in releases() if release.sha256 == version), None)


def stock_name(source: str) -> str | None:
    """The file name, if this is an unedited script or recipe of ours, of any release."""
    release = released_as(sha256(source))
    if release:
        return release.script
    return next((release.script for release in releases() if release.code == code_id(source)), None)


def source_code(source: str) -> str:
    return stock_name(source) or code_id(source)


def script_code(path: Path) -> str:
    """The script's stock name, or else its code id. A run is current if run_code(...) is {script_code(path)}."""
    return source_code(read_source(path))


def script_versions(run_dir: Path, config: dict[str, Any]) -> list[str]:
    """The hashes of the scripts that trained the run. Format 1 recorded none, but kept the first as script.py."""
    versions = config.get("script_versions", [])
    if config["format_version"] >= 3 or config.get("first_format_version", config["format_version"]) > 1:
        return versions

    script = run_dir / "script.py"
    first = sha256(read_source(script)) if script.is_file() else LOST
    return list(dict.fromkeys([first, *versions]))


def kept_sources(run_dir: Path) -> dict[str, str]:
    """The text of each script in the folder, by its hash."""
    sources = [read_source(path) for path in run_dir.glob("script*.py")]
    return {sha256(source): source for source in sources}


def saved_source(run_dir: Path) -> dict[str, str]:
    """The same for the script in the checkpoint, for a folder whose script.py was edited or deleted."""
    from ppo_procgen import RunError, read_checkpoint  # only here, since torch takes seconds to import

    try:
        source = read_checkpoint(run_dir).get("script", "")
    except RunError:
        return {}
    return {sha256(source): source}


def find_source(run_dir: Path, version: str) -> str | None:
    """The text of the script with this hash, if the folder still has it."""
    return kept_sources(run_dir).get(version) or saved_source(run_dir).get(version)


def version_code(run_dir: Path, version: str) -> str:
    release = released_as(version)
    if release:
        return release.script
    source = find_source(run_dir, version)
    return source_code(source) if source else version[:16]


def run_code(run_dir: Path, config: dict[str, Any]) -> frozenset[str]:
    """One entry for each distinct code that trained the run: a stock file name, or else a code id."""
    codes = {version_code(run_dir, version) for version in script_versions(run_dir, config)}
    if is_old_blind_run(config) and "ppo_procgen.py" in codes:
        codes = codes - {"ppo_procgen.py"} | {BLIND}
    return frozenset(codes)


def is_old_blind_run(config: dict[str, Any]) -> bool:
    """Before format 3, the control that sees blank frames recorded PPO's script as its own."""
    began_before_format_3 = config["format_version"] < 3 or "old_defaults" in config
    return began_before_format_3 and config["settings"].get("exp_name") == "blind"
