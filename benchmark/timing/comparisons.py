"""What benchmark/speed.py compares."""

import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

from benchmark.common.scripts import ROOT
from benchmark.recipes import build
from benchmark.timing.cases import DAAC, DUAL, PPO, README_TASK, WPO, Case, Sizes

OUR_PPO = Case("PPO", PPO)
DUAL_AGENTS = Case("Dual-agent", DUAL, agents=2)


@dataclass(frozen=True)
class Comparison:
    """Cases that take turns. The first is the baseline."""

    cases: list[Case]
    sizes: Sizes


def with_flags(case: Case, flags: str) -> Case:
    return replace(case, flags=f"{case.flags} {flags}".strip())


def beside_ppo(cases: list[Case], sizes: Sizes, flags: str) -> list[Comparison]:
    """In pairs, so that memory holds only two runs at once. `flags` are for both."""
    return [Comparison([with_flags(OUR_PPO, flags), with_flags(case, flags)], sizes) for case in cases]


def cases_of(part: str, has_gpu: bool, folder: Path) -> list[Case]:
    """Those that the part times beside PPO."""
    if part == "recipes":
        return recipe_cases(folder)
    if part == "wpo":
        return [Case("WPO", WPO), with_flags(Case("SPO", WPO), "--algo spo")]
    if part == "switches":
        switches = ["--no-compile", "--no-torch-deterministic"] if has_gpu else ["--compile"]
        return [with_flags(Case(f"PPO {switch}", PPO), switch) for switch in switches]
    return [
        DUAL_AGENTS,
        Case("DAAC", DAAC),
        Case("PPO, hard fruitbot with test envs", PPO, README_TASK),
        Case("Dual-agent, hard fruitbot with test envs", DUAL, README_TASK, agents=2),
    ]


def recipe_cases(folder: Path) -> list[Case]:
    """Their scripts are written to `folder`."""
    cases = []
    for method in build.RECIPES:
        case = Case(method, build.write_script(method, folder))
        if method == "plr":  # which keeps a score for each level
            case = with_flags(case, "--num-levels 200")
        if method == "ppg":  # an auxiliary phase costs the same for each step, however many iterations it covers
            case = with_flags(replace(case, label="ppg (with its auxiliary phase)"), "--phase-iterations 1")
        if method == "dualadv-daac":
            case = replace(case, label=f"{method} (two agents)", agents=2)
        cases.append(case)
    return cases


def earlier_ppo(commit: str, folder: Path) -> Case:
    """That commit's ppo_procgen.py, written to `folder`. A LookupError if git does not have it."""
    command = ["git", "-C", str(ROOT), "show", "--end-of-options", f"{commit}:./{PPO.name}"]
    shown = subprocess.run(command, capture_output=True)
    if shown.returncode or not commit:
        raise LookupError(f"this clone has no commit {commit!r} with a {PPO.name}")
    script = folder / PPO.name
    script.write_bytes(shown.stdout)
    return Case(f"PPO of {commit}", script)
