"""What the tests of evaluate.py share."""

import json

import telling_envs  # noqa: F401, registers them
from released.folders import edit_source, unpacked

from benchmark import evaluate
from benchmark.folders.scripts import import_source

LEVELS = "--env-id TellsLevel-v0 --start-level 10 --num-levels 1"  # a training episode returns 10


def evaluated(folder, episodes=2, **options):
    """What evaluate.py writes."""
    args = evaluate.Args(folder, episodes, **options)
    evaluate.main(args)
    return json.loads((folder / f"{args.file_stem()}.json").read_text())


def values(folder, **options):
    """The first agent's means."""
    agent = evaluated(folder, **options)["agents"][0]
    return {name: agent[name]["value"] for name in ("train_return", "unseen_return", "gap")}


def old_script(version, name, *edits):
    """The script of a released run, edited and imported."""
    source = (unpacked(version) / name / "script.py").read_bytes().decode()
    return import_source(edit_source(source, *edits), "mine.py")
