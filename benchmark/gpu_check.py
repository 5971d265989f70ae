"""`make gpu-check`: test and time this machine, and write one Markdown page for a bug report.

Every part runs in a child process under one deadline, and a part that fails or runs out of time is named on the page.
Without a GPU it is a rehearsal on the CPU, at small sizes.
"""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import torch
import tyro

import ppo_procgen
from benchmark.analysis.markup import markdown, markdown_table
from benchmark.candidates import patches
from benchmark.common.scripts import ROOT, import_script
from benchmark.speed import DAAC, DEFAULT_TASK, DUAL, HEADER, PPO, WPO, speed_row
from benchmark.sweeps.jobs import usable_cores
from benchmark.timing.children import in_children
from benchmark.timing.diagnosis import compile_problem, gpu_problem
from benchmark.timing.gradients import TOLERANCE, relative_error
from benchmark.timing.timing import Sizes, Timing, install_peer, time_ours, time_peer

CANDIDATES = [f"{DUAL}+lanes", *(f"{PPO}+{name}" for name in patches.CANDIDATES)]


@dataclass
class Args:
    out: Path = Path("results/gpu-check.md")
    """the page"""
    minutes: float = 9.5
    """the deadline; the tests and the comparisons get the first 30%, side by side"""


def describe_machine() -> dict[str, str]:
    query = ["nvidia-smi", "--query-gpu=name,driver_version,compute_cap,memory.total", "--format=csv,noheader"]
    gpus = subprocess.run(query, capture_output=True, text=True).stdout.strip() if shutil.which(query[0]) else ""
    problem = gpu_problem()
    config = ppo_procgen.Run(ppo_procgen.Args(cuda=not problem), "").config
    return {
        "device": config["device"],
        "GPU, driver, capability, memory": "; ".join(gpus.splitlines()) or "none",
        "why the GPU cannot be used": problem or "–",
        "why it cannot compile": compile_problem(config["device"] != "cpu") or "–",
        "tuned path": config["path"],
        "host": f"{platform.platform()}, {usable_cores()} cores, {psutil.virtual_memory().total / 1e9:.0f} GB",
        "versions": ", ".join(f"{k} {v}" for k, v in (config["versions"] | {"CUDA": torch.version.cuda}).items()),
        "commit": config["git_commit"] or "–",
    }


def run_tests(log: Path, cuda: bool) -> int:
    workers = ["-n", str(min(8, usable_cores()))] if cuda else []
    command = [sys.executable, "-u", "-m", "pytest", "-m", "cuda", "--tb=line", "-rf", "-q", *workers]
    with open(log, "wb") as file:
        return subprocess.run(command, cwd=ROOT, stdout=file, stderr=file).returncode


def check_correctness(scratch: Path, cuda: bool, seconds: float) -> tuple[list[str], bool]:
    """The page's sections on tests and equal results, and whether the scripts passed. A candidate may fail."""
    (log := scratch / "tests.txt").touch()
    scripts = [import_script(ROOT / name) for name in (PPO, DUAL, DAAC, WPO)]
    calls = [(run_tests, log, cuda), *((relative_error, script) for script in scripts)]
    status, *errors = in_children(calls + [(patches.difference, name) for name in CANDIDATES], seconds)
    limits = {f"{script.ALGORITHM}: gradient, from eager fp32's": TOLERANCE for script in scripts}
    limits |= {f"{name}: log, from the script's own": patches.TOLERANCE for name in CANDIDATES}
    rows = [["what", "relative difference", "limit", "within it"]]
    for (label, limit), error in zip(limits.items(), errors):
        failed = isinstance(error, ChildProcessError)
        within = "yes" if not failed and error <= limit else "NO"
        rows.append([label, cause(error) if failed else f"{error:.4f}", str(limit), within])
    outcome = "FAILED" if status else "passed" if cuda else "skipped"
    verdict = cause(status) if isinstance(status, ChildProcessError) else outcome
    output = "".join(f"    {line}\n" for line in log.read_text(errors="replace").splitlines()[-25:])
    sections = ["## CUDA tests", markdown(f"Result: {verdict}."), output, "## Equal results", markdown_table(rows)]
    return sections, status == 0 and all(row[-1] == "yes" for row in rows[1 : 1 + len(scripts)])


def cause(error: ChildProcessError) -> str:
    return f"FAILED: {str(error).strip()[-300:]}"


def check_speed(scratch: Path, cuda: bool, deadline: float) -> tuple[list[str], bool]:
    sizes, cache = Sizes(64, 256, 8, 4) if cuda else Sizes(4, 16, 2, 3), scratch / "compiled"

    def peer() -> Timing:
        install_peer(scratch / "peer")
        return time_peer(scratch / "peer", sizes)

    def ours(script: str, *flags: str) -> Callable[[], Timing]:
        return lambda: time_ours(script, list(flags), sizes, cache)

    cases = {"PPO": ours(PPO), "CleanRL 1.2.0": peer, "Dual-agent": ours(DUAL), "DAAC": ours(DAAC)}
    cases["Dual-agent, the README's task"] = ours(DUAL, *DEFAULT_TASK.split())
    cases["SPO"] = ours(WPO, "--algo", "spo")  # the slowest of that script's three to solve
    needed = set(cases)
    cases |= {name: ours(name) for name in CANDIDATES}
    results: dict[str, Any] = {}
    for label, case in cases.items():
        print(f"Timing: {label}", file=sys.stderr, flush=True)
        seconds = max(0, deadline - time.monotonic())
        [results[label]] = in_children([(case,)], seconds if len(results) + 1 == len(cases) else seconds / 2)
    timings = {label: result for label, result in results.items() if isinstance(result, Timing)}
    rows = [[*HEADER, "start-up, s", f"peak {'GPU ' * cuda}memory, GB", "hours for 50M steps"]]
    for label, result in results.items():
        if label in timings:
            ppo, agents = timings.get("PPO", result), 1 + ("dual" in label.lower())
            row = [
                *speed_row(label, result, ppo, None if "README" in label else timings.get("CleanRL 1.2.0"), agents),
                f"{50e6 / result.rate / 3600:.1f}",
            ]
            rows.append(row if "PPO" in timings else [*row[:3], "–", *row[4:]])
        else:
            rows.append([label, cause(result), *"–" * (len(rows[0]) - 2)])
    method = (
        f"{sizes.envs} envs × {sizes.steps} steps, {sizes.iterations - 1} timed iterations. The task is easy starpilot"
    )
    method += " without test envs, but for the README's: hard fruitbot with 16. A row with a + is a candidate."
    return ["## Speed and memory", method, markdown_table(rows)], needed <= timings.keys()


def main(args: Args, scratch: Path) -> None:
    if not 0 < args.minutes < 1e6:
        sys.exit(f"error: --minutes must be above 0, not {args.minutes}")
    start, page = time.monotonic(), args.out.expanduser()
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(scratch / "checks")
    try:
        page.parent.mkdir(parents=True, exist_ok=True)
        page.touch()
    except OSError as error:
        sys.exit(f"error: cannot write --out {page}: {error}")
    [machine] = in_children([(describe_machine,)], 60)
    machine = {"device": cause(machine)} if isinstance(machine, ChildProcessError) else machine
    cuda = "host" in machine and machine["device"] != "cpu"
    parts = ["# GPU check" if cuda else "# GPU check: a rehearsal on the CPU, since no GPU could be used"]
    parts += ["## Machine", markdown_table([["", ""], *machine.items()])]
    correctness, correct = check_correctness(scratch, cuda, 0.3 * 60 * args.minutes)
    speed, timed = check_speed(scratch, cuda, start + 60 * args.minutes)
    text = "\n\n".join([*parts, *correctness, *speed, f"This check took {time.monotonic() - start:.0f} s."]) + "\n"
    page.write_text(text, encoding="utf-8")
    print(f"{text}\nWrote {page}")
    sys.exit(not (correct and timed and machine.get("why the GPU cannot be used") == "–"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(tyro.cli(Args, description=__doc__), Path(folder))
