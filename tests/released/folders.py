"""For tests: the archives' run folders, unpacked once."""

import atexit
import shutil
import tempfile
from functools import cache
from pathlib import Path

from released.make import unpack


@cache
def unpacked(version):
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    unpack(version, folder)
    return folder


def stored(version, name, to):
    return shutil.copytree(unpacked(version) / name, to)
