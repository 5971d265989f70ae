"""Tiny runs and minibatches of the scripts, edited copies of them, and runs in a process of their own."""

import csv
import math
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

import daac_procgen as daac  # noqa: F401
import ppo_dualadv_procgen as dual  # noqa: F401
import ppo_procgen as ppo
from benchmark.folders.code import import_script

ROOT = Path(__file__).parent.parent
CPU = torch.device("cpu")
TINY = "--no-cuda --num-envs 2 --num-test-envs 1 --num-steps 8 --num-minibatches 2 --total-timesteps 32"
TINY_WPO = "--no-cuda --num-envs 2 --num-steps 8 --critic-epochs 1 --minibatch-size 8 --replay-states 8"
TINY_WPO += " --total-timesteps 32"


def command_line(script, folder, flags=""):
    """Two iterations of 16 steps, unless the flags say otherwise."""
    if script.ALGORITHM == "wpo_spo":
        tiny = TINY_WPO
    elif hasattr(script.Args, "value_epochs"):
        tiny = f"{TINY} --value-epochs 1"
    else:
        tiny = f"{TINY} --update-epochs 1"
    return [*tiny.split(), *flags.split(), "--run-dir", str(folder)]


def resume(script, folder, flags=""):
    script.train(script.parse_args(["--resume", str(folder), *flags.split()]))
    return read_rows(folder)


def make_args(script, flags=""):
    """Settled for eager fp32 on the CPU, unless the flags say otherwise."""
    given = script.parse_args(command_line(script, "unused", f"--no-bf16 {flags}"))
    args, _ = script.prepare(given)
    return args


def make_agent(script, flags="", number=1):
    return script.Agent(make_args(script, flags), number, CPU)


def train(script, folder, flags=""):
    script.train(script.parse_args(command_line(script, folder, flags)))
    return read_rows(folder)


def read_rows(folder):
    """metrics.csv without its wall-clock columns."""
    with open(folder / "metrics.csv") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        for name in ("sps", "elapsed_seconds", "cpu_seconds"):
            row.pop(name, None)
    return rows


def launch(script, folder, flags="", path=None, **options):
    """In a new interpreter, which takes seconds to start. Forked serves most tests."""
    command = [sys.executable, str(path or script.__file__), *command_line(script, folder, flags)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def forked(script, argv, prepare=lambda: None):
    """The exit status and output of script.main() in a fork, where prepare() may first set limits or plant faults."""

    def child():
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
        sys.stdout = open(1, "w", closefd=False)
        sys.stderr = open(2, "w", closefd=False)
        sys.argv = ["script", *argv]
        prepare()
        script.main()

    with tempfile.TemporaryFile("w+") as log:
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join(300)
        process.kill()
        log.seek(0)
        return process.exitcode, log.read()


def at_iteration(script, iteration, action):
    """For forked(): do something as that iteration starts, so that no test has to race the script."""

    def seed_everything(*keys, original=script.seed_everything):
        if keys[1:] == (iteration,):
            action()
        original(*keys)

    return lambda: setattr(script, "seed_everything", seed_everything)


def edited(script, folder, *edits, name="mine.py"):
    """A copy of the script with each (old, new) replaced, imported. Each old text must stand once in the algorithm."""
    algorithm, divider, support = script.SOURCE.partition("= support\n")
    for old, new in edits:
        assert algorithm.count(old) == 1, old
        algorithm = algorithm.replace(old, new)
    path = Path(tempfile.mkdtemp(dir=folder), name)
    path.write_text(algorithm + divider + support, encoding="utf-8")
    return import_script(path)


def after(anchor, *lines):
    """An edit that adds lines, indented like the line that they follow."""
    indent = anchor[: -len(anchor.lstrip())]
    return anchor, anchor + "".join(f"{indent}{line}\n" for line in lines)


def make_network(script, args, seed):
    """With a policy far from uniform, so that divergences and their gradients are not lost in rounding."""
    torch.manual_seed(seed)
    network = script.Network(args, script.Spaces())
    torch.nn.init.normal_(network.actor.weight, std=0.05)
    return network


def make_minibatch(*shape):
    """Real frames, with made-up numbers."""
    generator = torch.Generator().manual_seed(0)
    env = ppo.ProcgenGym3Env(math.prod(shape), "coinrun", rand_seed=0)
    return {
        "logprobs": torch.randn(shape, generator=generator) / 2 - 2.7,
        "values": torch.randn(shape, generator=generator) / 2,
        "returns": torch.randn(shape, generator=generator),
        "advantages": torch.randn(shape, generator=generator),
        "frames": torch.tensor(env.observe()[1]["rgb"]).view(*shape, 64, 64, 3),
        "actions": torch.randint(15, shape, generator=generator),
    }


def flat(module, gradients=False):
    """All its weights, or all their gradients, as one vector. A missing gradient counts as 0."""
    parts = []
    for weight in module.parameters():
        part = weight.grad if gradients else weight
        if part is None:
            part = torch.zeros_like(weight)
        parts.append(part.detach().flatten())
    return torch.cat(parts).cpu()


def executable(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path
