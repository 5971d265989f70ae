"""`make gpu-check`: run the CUDA tests, then time our scripts beside CleanRL's, and write a page for a bug report."""

import re
import textwrap
from pathlib import Path

from benchmark import ROOT, speed
from benchmark.cli import UserError, parse, plain_errors, require
from benchmark.timing import cleanrl

CUDA_TESTS = "-m pytest -m cuda -q --tb=short --color=no -n auto --maxprocesses 8".split()  # each holds a CUDA context


def main(out: Path = Path("results/gpu-check.md"), minutes: float = 20) -> None:
    """`out` is the page. The tests and each timed run have `minutes`, and a part that needs longer fails."""
    out.parent.mkdir(parents=True, exist_ok=True)
    page = []
    try:
        machine = speed.this_machine(minutes)
        page.append(str(machine))
        require(machine["gpu"], "PyTorch finds no GPU that it can use. Try nvidia-smi, and then `make setup`.")
        print("Running the CUDA tests", flush=True)
        page.append(speed.run_python("The CUDA tests", CUDA_TESTS, minutes, ROOT))
        require(re.search(r"\d+ passed", page[-1]), "every CUDA test was skipped")
        timing = speed.Args(minutes=minutes)
        if not cleanrl.install():
            timing.methods = ("ppo", "dualadv")
            page.append(f"Skipped: {cleanrl.MISSING}")
        page += [speed.measure(timing, "default", has_gpu=True).to_string(index=False), "Passed"]
        print(*page, sep="\n")
    except UserError as error:
        page.append(f"FAILED: {error}")
        raise
    finally:
        out.write_text(textwrap.indent("\n".join(page) + "\n", "    "), encoding="utf-8")


if __name__ == "__main__":
    with plain_errors():
        parse(main, __doc__)
