"""What a sweep would run, and made-up runs for it to find."""

import json
import shlex

import pandas as pd

from benchmark import reproduce
from benchmark.cli import parse
from benchmark.sweeps import methods
from benchmark.sweeps.plan import env_version, plan


def requests_of(out, text):
    """As a new process would see them."""
    env_version.cache_clear()
    own, _, overrides = text.partition(" -- ")
    return reproduce.list_requests(parse(reproduce.Args, "", shlex.split(own)), shlex.split(overrides), out)


def commands_of(out, text, changed="stop", evaluate=False):
    return [command for job in plan(requests_of(out, text), changed, False, evaluate) for command in job.commands]


def make_up(request, steps=None, columns=None, **entries):
    """The folder that the request's script would leave after `steps`. `columns` has more of metrics.csv."""
    script = methods.script_of(request.script)
    config = {
        "format_version": 5,
        "algorithm": script.ALGORITHM,
        "run_id": request.name,
        "started": 1,
        "loss": "made up",
        "parent": None,
        "device": "made up",
        "settings": vars(request.args) | {"exp_name": request.method},
        "defaults": vars(script.Args()),
        "tasks": script.tasks_of(request.args),
        "script": request.script.name,
        "script_versions": [script.VERSION],
        "env_versions": [env_version(request.game) if ":" in request.game else {}],
    }
    size = request.args.batch_size
    rows = pd.DataFrame({"global_step": range(size, 1 + (request.steps if steps is None else steps), size), "agent": 1})
    rows = rows.assign(train_return=1.0, train_episodes=2, test_return=1.0, test_episodes=2).assign(**(columns or {}))

    request.run_dir.mkdir(parents=True)
    (request.run_dir / "config.json").write_text(json.dumps(config | entries))
    (request.run_dir / "script.py").write_bytes(request.script.read_bytes())
    rows.to_csv(request.run_dir / "metrics.csv", index=False)
    return request.run_dir
