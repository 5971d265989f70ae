"""For tests: the archives' run folders, unpacked once."""

import atexit
import shutil
import tempfile
from functools import cache
from pathlib import Path
from unittest.mock import patch

from released.make import unpack

from benchmark import upgrade_run
from benchmark.folders.code import OURS, RELEASES, import_script, sha256, todays_source
from benchmark.folders.formats import read_config

SCRATCH = Path(tempfile.mkdtemp())
atexit.register(shutil.rmtree, SCRATCH, ignore_errors=True)


@cache
def unpacked(version):
    unpack(version, SCRATCH / str(version))
    return SCRATCH / str(version)


def stored(version, name, to):
    return shutil.copytree(unpacked(version) / name, to)


@cache
def todays(name):
    (SCRATCH / name).write_bytes(todays_source(name).encode())
    return import_script(SCRATCH / name)


@cache
def todays_hashes():
    return {sha256(todays_source(name)): name for name in OURS}


def upgrade(*folders, **flags):
    """As if today's scripts were released, so that only one test fails between an edit and `make release`."""
    with patch.dict(RELEASES, todays_hashes()):
        upgrade_run.main(upgrade_run.Args(list(folders), **flags))


def upgraded(version, name, to):
    """Returns the script that the run now belongs to."""
    upgrade(stored(version, name, to))
    return todays(read_config(to)["script"])
