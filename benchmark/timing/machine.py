"""The hardware and software behind a timing."""

import json
import sys
from dataclasses import dataclass

from benchmark.timing.processes import OutOfTime, last_lines, run_to_end

DIAGNOSIS_SECONDS = 90  # it takes a few, unless the driver hangs or PyTorch is on a slow disk


@dataclass(frozen=True)
class Machine:
    gpu: str = ""
    """empty if PyTorch can use none"""
    driver: str = ""
    cpu: str = ""
    cores: int = 1
    threads: int = 1
    """PyTorch's"""
    memory_gb: int = 0
    system: str = ""
    python: str = ""
    torch: str = ""
    cuda: str = ""
    commit: str = ""
    problem: str = ""
    """why a GPU that is there will not train at the default settings, with the fix"""


def this_machine() -> Machine:
    """Found out in a child process, so that this one holds no GPU memory, and outlives a broken driver."""
    try:
        done = run_to_end([sys.executable, "-m", "benchmark.timing.diagnosis"], DIAGNOSIS_SECONDS)
    except OutOfTime:
        return Machine(problem=f"PyTorch did not find its devices within {DIAGNOSIS_SECONDS} s. Try nvidia-smi.")
    if done.returncode:
        return Machine(problem=f"PyTorch could not look for its devices: {last_lines(done.stderr, 1)}")
    return Machine(**json.loads(done.stdout))
