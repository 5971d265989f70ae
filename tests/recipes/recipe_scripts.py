"""The recipes' scripts, each written and imported once."""

import functools
import tempfile

from benchmark.common.scripts import import_script
from benchmark.recipes.build import write_script

FOLDER = tempfile.TemporaryDirectory()
MAZE = "--env-id benchmark.maze.env:Maze-v0 --num-levels 6"  # 8 x 8 frames, and episodes of at most 8 steps


@functools.cache
def recipe(method):
    return import_script(write_script(method, FOLDER.name))
