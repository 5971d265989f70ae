"""Time our scripts in steady state, beside CleanRL's PPO, our own, or an earlier commit's. Run it on an idle machine.

The runs of a comparison take turns, an iteration each. The task is easy starpilot without test envs, unless named.
"""

import os
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from benchmark.analysis.markup import markdown, markdown_table
from benchmark.common.flags import Folder, parse
from benchmark.timing import cleanrl, comparisons, tables
from benchmark.timing.cases import DEFAULT_SIZES, Sizes, cleanrl_case
from benchmark.timing.comparisons import DUAL_AGENTS, OUR_PPO, Comparison, with_flags
from benchmark.timing.machine import Machine, this_machine
from benchmark.timing.turns import RunFailed, time_in_turns

Part = Literal["sizes", "methods", "wpo", "recipes", "switches", "scaling"]
USUAL_PARTS = ("sizes", "methods", "wpo", "scaling")
PRECISION_FLAGS = {"auto": "", "fp32": "--no-bf16", "bf16": "--bf16"}
ONE_DEFAULT_MINIBATCH = Sizes(envs=64, steps=32, minibatches=1)  # a CPU would need minutes for a whole rollout
SMALL_MINIBATCHES = Sizes(envs=16, steps=64, minibatches=8)
QUICK = Sizes(envs=16, steps=32, minibatches=4)
SCALING_BASE = Sizes(envs=8, steps=32, minibatches=2)  # so that ten times as much still fits a laptop


@dataclass
class Args:
    parts: tuple[Part, ...] | None = None
    """sizes: CleanRL, PPO and the dual agents. Beside PPO: methods (dual-agent, DAAC, the README's task), wpo, recipes
    and switches. scaling: PPO at ten times the size. None is sizes, methods, wpo and scaling, or none with --against"""
    against: str | None = None
    """a commit, whose PPO is timed beside today's"""
    minibatches: tuple[Literal["default", "small"], ...] = ("default", "small")
    """for sizes and --against: minibatches of 2048 steps, or of 128"""
    precisions: tuple[Literal["auto", "fp32", "bf16"], ...] = ("auto",)
    """of our scripts; auto is bf16 where the hardware has it"""
    iterations: int | None = None
    """timed iterations, after one to warm up; None is 10 on a GPU and 3 on a CPU"""
    num_steps: int | None = None
    """another length for every rollout but scaling's; minibatches keep their size if the rollout holds one"""
    peer_dir: Folder = cleanrl.FOLDER
    """where CleanRL is, or is to be installed"""
    out: Path = Path("results/speed.csv")
    """a CSV, which gains a row for each timing, with the hardware"""


def resized(sizes: Sizes, num_steps: int | None) -> Sizes:
    if num_steps is None:
        return sizes
    minibatches = sizes.minibatches * num_steps // sizes.steps
    return Sizes(sizes.envs, num_steps, max(1, minibatches))


def plan(part: str, args: Args, has_gpu: bool, scratch: Path) -> list[list[Comparison]]:
    """The part's tables, each as the comparisons that fill it."""
    named = {"default": DEFAULT_SIZES if has_gpu else ONE_DEFAULT_MINIBATCH, "small": SMALL_MINIBATCHES}
    chosen = [resized(named[name], args.num_steps) for name in args.minibatches]
    usual = resized(DEFAULT_SIZES if has_gpu else QUICK, args.num_steps)

    planned = []
    for precision in args.precisions:
        flags = PRECISION_FLAGS[precision]
        if part == "against":
            earlier = comparisons.earlier_ppo(str(args.against), scratch)
            cases = [with_flags(earlier, flags), with_flags(OUR_PPO, flags)]
            planned += [[Comparison(cases, sizes)] for sizes in chosen]
        elif part == "sizes":
            cases = [cleanrl_case(args.peer_dir.resolve()), with_flags(OUR_PPO, flags), with_flags(DUAL_AGENTS, flags)]
            planned += [[Comparison(cases, sizes)] for sizes in chosen]
        else:
            cases = comparisons.cases_of(part, has_gpu, scratch)
            planned.append(comparisons.beside_ppo(cases, usual, flags))
    return planned


def time_table(part: str, planned: list[Comparison], iterations: int, machine: Machine, out: Path) -> str:
    """Each ratio is to the baseline that took turns with the case. The table shows the first of those."""
    rows: list[list[str]] = []
    for comparison in planned:
        print(f"Timing: {'; '.join(case.label for case in comparison.cases)}", file=sys.stderr, flush=True)
        timings = time_in_turns(comparison.cases, comparison.sizes, iterations)
        baseline = timings[0]
        tables.append_records(out, [tables.record_of(part, timing, baseline, machine) for timing in timings])
        shown = timings[1:] if rows else timings
        rows += [tables.row_of(timing, baseline) for timing in shown]
    return f"{planned[0].sizes}:\n\n{tables.table(rows, planned[0].cases[0].label)}"


def scaling_table(iterations: int, machine: Machine, out: Path) -> str:
    runs = {
        str(SCALING_BASE): (SCALING_BASE, iterations),
        "10 × the envs": (replace(SCALING_BASE, envs=10 * SCALING_BASE.envs), iterations),
        "10 × the steps of a rollout": (replace(SCALING_BASE, steps=10 * SCALING_BASE.steps), iterations),
        "10 × the iterations": (SCALING_BASE, 10 * iterations),
    }
    timings = []
    rows = [["PPO", "time of a step, relative", "memory in MB: first timed iteration", "last"]]
    for label, (sizes, count) in runs.items():
        print(f"Timing: {label}", file=sys.stderr, flush=True)
        [timing] = time_in_turns([OUR_PPO], sizes, count)
        timings.append(timing)
        tables.append_records(out, [tables.record_of("scaling", timing, timing, machine)])
        memory = [f"{lap.memory / 1e6:,.0f}" for lap in (timing.laps[0], timing.laps[-1])]
        rows.append([label, f"{timings[0].rate / timing.rate:.2f}", *memory])
    return markdown_table(rows)


def chosen_parts(args: Args) -> list[str]:
    if args.against is not None:
        return ["against", *(args.parts or ())]
    return list(USUAL_PARTS if args.parts is None else args.parts)


def refuse_what_cannot_work(args: Args, scratch: Path) -> None:
    """Before anything is timed."""
    for flag, value in {"--num-steps": args.num_steps, "--iterations": args.iterations}.items():
        if value is not None and value < 1:
            sys.exit(f"error: {flag} must be 1 or more, not {value}")
    if not (chosen_parts(args) and args.minibatches and args.precisions):
        sys.exit("error: --parts, --minibatches and --precisions each need at least one value")
    try:
        if args.against is not None:
            comparisons.earlier_ppo(args.against, scratch)
        if "sizes" in chosen_parts(args):
            cleanrl.install(args.peer_dir.resolve())
    except (LookupError, cleanrl.NotInstalled) as error:
        sys.exit(f"error: {error}")
    try:
        tables.append_records(args.out.expanduser(), [])
    except (OSError, ValueError) as error:
        sys.exit(f"error: cannot add to --out {args.out}: {error}")


def main(args: Args, scratch: Path) -> None:
    refuse_what_cannot_work(args, scratch)
    machine = this_machine()
    if machine.problem:
        sys.exit(f"error: {machine.problem}")
    iterations = args.iterations or (10 if machine.gpu else 3)
    out = args.out.expanduser()
    device = machine.gpu or f"{machine.cpu}, {machine.threads} thread(s)"
    print(markdown(f"{device}; PyTorch {machine.torch}; {iterations} timed iteration(s)"), flush=True)

    for part in chosen_parts(args):
        print(f"\n## {part}", flush=True)
        if part == "scaling":
            print(f"\n{scaling_table(iterations, machine, out)}", flush=True)
            continue
        for planned in plan(part, args, bool(machine.gpu), scratch):
            print(f"\n{time_table(part, planned, iterations, machine, out)}", flush=True)
    print(f"\nAdded to {out}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(Path(folder, "compiled"))  # so the first start-up is a cold one
        try:
            main(parse(Args, __doc__), Path(folder))
        except RunFailed as error:
            sys.exit(f"error: {error}")
