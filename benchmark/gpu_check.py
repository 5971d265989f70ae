"""`make gpu-check`: run the CUDA tests, then time our scripts beside CleanRL's, and write a page for a bug report."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmark import ROOT, speed
from benchmark.cli import UserError, parse, plain_errors, require
from benchmark.timing import cleanrl

CUDA_TESTS = "-m pytest -m cuda -q --tb=short --color=no -n auto --maxprocesses 8".split()  # each holds a CUDA context


@dataclass
class Args:
    out: Path = Path("results/gpu-check.md")
    """the page"""
    minutes: float = 20
    """the time limit of the tests, and of each timed run; a part that reaches it fails"""
    peer_dir: Path = cleanrl.FOLDER
    """where CleanRL is, or is to be installed if there is a network"""


def findings(args: Args) -> Iterator[str]:
    """What each part finds. The first that fails raises an error."""
    machine = speed.this_machine(args.minutes)
    yield str(machine)
    require(machine["gpu"], "PyTorch finds no GPU that it can use. Try nvidia-smi, and then `make setup`.")

    yield "Running the CUDA tests"
    summary = speed.run_python("The CUDA tests", CUDA_TESTS, args.minutes, ROOT)
    yield summary
    require(re.search(r"\d+ passed", summary), "every CUDA test was skipped")

    timing = speed.Args(minutes=args.minutes, peer_dir=args.peer_dir)
    if not cleanrl.install(args.peer_dir):
        timing.methods = ("ppo", "dualadv")
        yield f"Skipped: {cleanrl.MISSING}"
    yield speed.measure(timing, "default", has_gpu=True).to_string(index=False)
    yield "Passed"


def main(args: Args) -> None:
    args.out.parent.mkdir(parents=True, exist_ok=True)
    with open(args.out, "w", encoding="utf-8") as page:
        try:
            for finding in findings(args):
                print(finding, flush=True)
                print(textwrap.indent(finding, "    "), file=page, flush=True)
        except UserError as error:
            print(textwrap.indent(f"FAILED: {error}", "    "), file=page)
            raise


if __name__ == "__main__":
    with plain_errors():
        main(parse(Args, __doc__))
