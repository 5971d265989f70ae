"""Add the hashes of today's scripts and recipes to benchmark/folders/releases.json, before you publish them.

evaluate.py needs no --trust for a script in that list, so do not run this on a private edit.
"""

import json

from benchmark.folders.code import OURS, RELEASES, RELEASES_FILE, sha256, todays_source

if __name__ == "__main__":
    todays = {sha256(todays_source(name)): name for name in OURS}
    RELEASES_FILE.write_text(json.dumps(RELEASES | todays, indent=2) + "\n")
