"""Time our scripts beside CleanRL's ppo_procgen.py, in steady state. Run it on an idle machine."""

import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import torch
import tyro

from benchmark.analysis.markup import markdown_table
from benchmark.timing.overlap import overlap_table
from benchmark.timing.timing import Sizes, Timing, install_peer, time_ours, time_peer

PPO, DUAL, DAAC, WPO = (f"{name}_procgen.py" for name in ("ppo", "ppo_dualadv", "daac", "wpo_spo"))
MINIBATCH = 2048
DEFAULT_TASK = "--env-id fruitbot --distribution-mode hard --num-levels 500 --num-test-envs 16"  # the README's
HEADER = ["", "steps/s: median (range)", "× CleanRL", "time per agent step, × PPO", "% env / policy / solve / update"]
Part = Literal["sizes", "peer", "methods", "wpo", "switches", "scaling", "overlap"]


@dataclass
class Args:
    parts: tuple[Part, ...] = ("peer", "methods", "wpo", "scaling")
    """sizes: PPO and CleanRL, at the size below and at 16 envs x 64 steps; peer: those, and fp32;
    methods: dual-agent, DAAC, the default task; wpo: WPO and SPO; switches: one at a time; scaling: 10 x;
    overlap: the candidate rollout, against a stand-in policy"""
    num_steps: int | None = None
    """steps in a rollout of 64 envs (default: 256 on a GPU, 32 on CPU); a minibatch has 2048 steps if that fits"""
    iterations: int | None = None
    """timed iterations, after one to warm up (default: 10 on a GPU, 3 on CPU)"""
    peer_dir: Path | None = None
    """where CleanRL is, or is to be installed (default: a temporary folder)"""


def variants(parts: tuple[str, ...], cuda: bool) -> Iterator[tuple[str, str, str]]:
    """(label, script, flags)"""
    if "peer" in parts:
        yield "PPO, fp32", PPO, "--no-bf16"
    if "methods" in parts:
        yield "Dual-agent", DUAL, ""
        yield "DAAC", DAAC, ""
        yield "PPO, hard fruitbot with test envs", PPO, DEFAULT_TASK
        yield "Dual-agent, hard fruitbot with test envs", DUAL, DEFAULT_TASK
    if "wpo" in parts:
        yield "WPO", WPO, ""
        yield "SPO", WPO, "--algo spo"
    if "switches" in parts:
        for switch in ["--no-compile", "--no-torch-deterministic"] if cuda else ["--compile"]:
            yield f"PPO {switch}", PPO, switch


def speed_row(label: str, timing: Timing, ppo: Timing, peer: Timing | None, agents: int = 1) -> list[str]:
    rates = timing.sizes.envs * timing.sizes.steps / timing.iterations["seconds"]
    row = [label, f"{timing.rate:,.0f} ({rates.min():,.0f} to {rates.max():,.0f})"]
    row += [f"{timing.rate / peer.rate:.2f}" if peer else "–", f"{ppo.rate / timing.rate / agents:.2f}"]
    if "env" not in timing.iterations:
        return [*row, "–", f"{timing.start_up:.0f}", "–"]
    share = timing.iterations.sum() / timing.iterations["seconds"].sum()
    parts = share["env"], share["rollout"] - share["env"], share["solve"], share["update"]
    split = " / ".join(f"{100 * x:.1f}" for x in parts)
    memory = timing.gpu_memory or timing.iterations["memory"].max()
    return [*row, split, f"{timing.start_up:.0f}", f"{memory / 1e9:.1f}"]


def scaling_table(cache: Path) -> str:
    """Small sizes, so that ten times as much still fits a laptop."""
    base = Sizes(envs=8, steps=32, minibatches=2, iterations=4)
    cases = {
        "8 envs × 32 steps, 4 iterations": base,
        "10 × the envs": replace(base, envs=80),
        "10 × the steps of a rollout": replace(base, steps=320),
        "10 × the iterations": replace(base, iterations=40),
    }
    timings = {label: time_ours(PPO, [], sizes, cache) for label, sizes in cases.items()}
    rows, first = [["PPO", "time per step, relative", "memory in MB: second iteration", "last"]], [*timings.values()][0]
    for label, timing in timings.items():
        memory = timing.iterations["memory"].iloc[[0, -1]] / 1e6
        rows.append([label, f"{first.rate / timing.rate:.2f}", *(f"{value:,.0f}" for value in memory)])
    return markdown_table(rows)


def main(args: Args, scratch: Path) -> None:
    if any(value is not None and value < 1 for value in (args.num_steps, args.iterations)):
        sys.exit("error: --num-steps and --iterations must be 1 or more")
    if set(args.parts) == {"overlap"}:
        return print(overlap_table())
    cuda = torch.cuda.is_available()
    steps, iterations = args.num_steps or (256 if cuda else 32), args.iterations or (10 if cuda else 3)
    sizes, cache = Sizes(64, steps, max(1, 64 * steps // MINIBATCH), 1 + iterations), scratch / "compiled"
    device = torch.cuda.get_device_name() if cuda else f"CPU, {torch.get_num_threads()} thread(s)"
    print(f"{device}, torch {torch.__version__}, easy starpilot without test envs unless named, {sizes}", flush=True)

    rows, peer_dir = [], (args.peer_dir or scratch / "peer").expanduser().resolve()
    if with_peer := bool({"sizes", "peer"} & set(args.parts)):
        install_peer(peer_dir)
    peer, ppo = time_peer(peer_dir, sizes) if with_peer else None, time_ours(PPO, [], sizes, cache)
    rows += [speed_row("CleanRL 1.2.0", peer, ppo, peer)] if peer else []
    rows += [speed_row("PPO", ppo, ppo, peer)]
    for label, script, flags in variants(args.parts, cuda):
        print(f"Timing: {label}", file=sys.stderr, flush=True)
        timing = time_ours(script, flags.split(), sizes, cache)
        rows.append(
            speed_row(label, timing, ppo, None if flags == DEFAULT_TASK else peer, agents=2 if script == DUAL else 1)
        )
    if with_peer:
        small = Sizes(16, 64, 8, 1 + (args.iterations or 5))
        peer, ppo = time_peer(peer_dir, small), time_ours(PPO, [], small, cache)
        rows += [speed_row(f"{label}, 16 × 64", x, ppo, peer) for label, x in (("CleanRL 1.2.0", peer), ("PPO", ppo))]
    print(markdown_table([[*HEADER, "start-up, s", f"{'GPU memory' if cuda else 'memory'}, GB"], *rows]), flush=True)
    if cuda:
        print(f"\nPPO's second start, with compiled code cached: {time_ours(PPO, [], sizes, cache).start_up:.0f} s")
    if "scaling" in args.parts:
        print("\n" + scaling_table(cache))
    if "overlap" in args.parts:
        print("\n" + overlap_table())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(tyro.cli(Args, description=__doc__), Path(folder))
