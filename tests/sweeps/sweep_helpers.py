"""Sweeps that train in this process, since a new interpreter takes seconds to start."""

import shlex
from pathlib import Path

from benchmark import reproduce
from benchmark.common.scripts import inspectable
from benchmark.sweeps import sweep


def script_and_args(command):
    script = inspectable(Path(command[1]))
    return script, script.parse_args(command[2:])


def train_here(monkeypatch):
    """Returns a list, to which each job is added as it trains."""
    trained = []

    def run_locally(jobs, *_):
        for job in jobs:
            script, args = script_and_args(job.command)
            script.train(args)
            trained.append(job)
        return []

    monkeypatch.setattr(sweep, "run_locally", run_locally)
    return trained


def planned(out, text):
    """The runs that reproduce.py asks for, before it looks into any folder."""
    own, overrides = reproduce.split_overrides(shlex.split(text))
    args = reproduce.parse(reproduce.Args, "", ["--out", str(out), *own])
    return reproduce.make_sweep(args, overrides).requests()


def settings(out, text):
    """Those runs' settings, as their scripts read them."""
    return [script_and_args(request.command)[1] for request in planned(out, text)]
