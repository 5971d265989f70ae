"""Tiny runs and minibatches of the Procgen scripts."""

import csv
import math
import subprocess
import sys
import time
from pathlib import Path

import torch

import daac_procgen as daac
import ppo_dualadv_procgen as dual
import ppo_procgen as ppo

SCRIPTS = (ppo, dual, daac)
ROOT = Path(__file__).parent.parent
TINY = "--no-cuda --num-envs 2 --num-test-envs 1 --num-steps 8 --num-minibatches 2 --total-timesteps 32"


def command_line(script, folder, flags=""):
    epochs = "--value-epochs 1" if script is daac else "--update-epochs 1"
    return [*f"{TINY} {epochs} {flags}".split(), "--run-dir", str(folder)]


def make_args(script, flags=""):
    """Settled for eager fp32 on the CPU, unless the flags say otherwise."""
    args = script.parse_args(command_line(script, "unused", f"--no-bf16 {flags}"))
    script.prepare(args)
    return args


def make_agent(script, flags="", number=1):
    return script.Agent(make_args(script, flags), number, torch.device("cpu"))


def train(script, folder, flags=""):
    script.train(script.parse_args(command_line(script, folder, flags)))
    return read_rows(folder)


def read_rows(folder):
    """metrics.csv without its wall-clock columns."""
    with open(folder / "metrics.csv") as file:
        rows = list(csv.DictReader(file))
    return [{k: v for k, v in row.items() if not any(w in k for w in ("sps", "time", "seconds"))} for row in rows]


def launch(script, folder, flags="", path=None, **options):
    command = [sys.executable, str(path or script.__file__), *command_line(script, folder, flags)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def wait_for_rows(process, folder, count):
    deadline = time.monotonic() + 120
    while not ((folder / "metrics.csv").exists() and len(read_rows(folder)) >= count):
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.01)


def make_network(script, args, seed):
    """With a policy far from uniform, so that divergences and their gradients are not lost in rounding."""
    torch.manual_seed(seed)
    network = script.Network(args)
    torch.nn.init.normal_(network.actor.weight, std=0.05 if script is daac else 1.0)
    return network


def make_minibatch(*shape):
    generator = torch.Generator().manual_seed(0)
    env = ppo.make_env(ppo.Args(env_id="coinrun"), math.prod(shape), rand_seed=0)
    noise = {name: torch.randn(shape, generator=generator) for name in ("logprobs", "values", "returns", "advantages")}
    return noise | {
        "logprobs": noise["logprobs"] / 2 - 2.7,
        "values": noise["values"] / 2,
        "frames": torch.tensor(env.observe()[1]["rgb"]).view(*shape, 64, 64, 3),
        "actions": torch.randint(15, shape, generator=generator),
    }


def flat(module, gradients=False):
    parts = [p.grad if gradients else p for p in module.parameters()]
    parts = [torch.zeros_like(p) if part is None else part for p, part in zip(module.parameters(), parts)]
    return torch.cat([part.detach().flatten() for part in parts]).cpu()
