"""The recipes' scripts, each written and imported once."""

import functools
import tempfile
from pathlib import Path

from benchmark.folders.code import import_script, todays_script
from benchmark.recipes.build import script_name

FOLDER = tempfile.TemporaryDirectory()
MAZE = "--env-id benchmark.maze.env:Maze-v0 --num-levels 6"  # 8 x 8 frames, and episodes of at most 8 steps


@functools.cache
def recipe(method):
    return import_script(todays_script(script_name(method), Path(FOLDER.name)))
