"""The GPU check and the candidates' command, with stand-in jobs of the H200's lengths on a simulated clock."""

import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import ROOT

from benchmark import gpu_check, try_candidates
from benchmark.candidates.patches import CANDIDATES
from benchmark.timing import checks, cleanrl, page, schedule
from benchmark.timing.machine import Machine
from benchmark.timing.processes import OutOfTime
from benchmark.timing.turns import Lap, RunFailed, Timing

README = gpu_check.README
FASTEST_COMPILE = 60  # seconds, as docs/results.md gives them
SLOWEST_COMPILE = 86
ITERATION_SECONDS = {  # from docs/figures/gpu/ and CleanRL's 7,400 steps a second
    README: 2.02,
    "PPO": 0.64,
    cleanrl.NAME: 2.21,
    "Dual-agent": 1.78,
    "DAAC": 1.29,
    "SPO": 0.64 * 1.25,  # its cost beside PPO's on a CPU, since no GPU has run it
}
PLAIN_START = 30  # a guess, for a process that compiles nothing


@dataclass
class StandIn:
    """A GPU machine on which every job of ours compiles from cold."""

    page: Path
    compile_seconds: float = SLOWEST_COMPILE
    now: float = 0.0
    iteration_seconds: dict = field(default_factory=lambda: dict(ITERATION_SECONDS))
    differences: dict = field(default_factory=dict)
    crashes: set = field(default_factory=set)
    test_output: str = "== 12 passed =="
    pages_seen: dict = field(default_factory=dict)

    def spend(self, needed, allowed, output=""):
        self.now += min(needed, allowed)
        if needed > allowed:
            raise OutOfTime(output)

    def time_in_turns(self, cases, sizes, iterations, seconds):
        [case] = cases
        self.pages_seen[case.label] = self.page.read_text(encoding="utf-8")
        if case.label in self.crashes:
            raise RunFailed("no kernel | image")
        own = self.iteration_seconds[case.label.partition(" + ")[0]]
        lap_seconds = self.iteration_seconds.get(case.label, own)
        start = PLAIN_START if case.label == cleanrl.NAME else self.compile_seconds
        self.spend(start + (iterations + 1) * lap_seconds, seconds)

        differences = {"the gradient": self.differences.get(case.label, 0.01)}
        laps = [Lap(lap_seconds * (1 + 0.01 * (turn % 3 - 1)), differences=differences) for turn in range(iterations)]
        return [Timing(case, sizes, start + lap_seconds, laps)]

    def run_to_end(self, command, seconds):
        """The scripts' CUDA tests are taken as two compilations, one after the other, in each worker."""
        self.spend(2 * self.compile_seconds if "--ignore" in command else PLAIN_START, seconds, self.test_output)
        return subprocess.CompletedProcess(command, int("FAILED" in self.test_output), self.test_output, "")

    def check(self, command=gpu_check, **options):
        """The exit status."""
        try:
            command.main(command.Args(self.page, **options))
        except SystemExit as stop:
            return stop.code
        return 0

    def row(self, first_cell, section=""):
        """The other cells of the first such row, from that section's heading on."""
        text = self.page.read_text(encoding="utf-8")
        lines = text[text.index(section) :].splitlines()
        line = next(line for line in lines if line.startswith(f"| {first_cell} |"))
        return [cell.strip() for cell in line.split("|")[2:-1]]

    def verdicts(self, names):
        return [self.row(name)[0] for name in names]


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    stand_in = StandIn(tmp_path / "my results" / "page.md")
    for module in (checks, page, schedule):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: stand_in.now))
    monkeypatch.setattr(checks, "time_in_turns", stand_in.time_in_turns)
    monkeypatch.setattr(checks, "run_to_end", stand_in.run_to_end)
    monkeypatch.setattr(cleanrl, "install", lambda folder, seconds: stand_in.spend(0, seconds))
    monkeypatch.setattr(page, "this_machine", lambda: Machine(gpu="H200", cores=16))
    return stand_in


MOST_VALUABLE = [README, "PPO", cleanrl.NAME, "Dual-agent", "CUDA tests"]


def test_at_the_slowest_compilation_all_that_checks_correctness_and_the_targets_fits(gpu):
    assert gpu.check() == 0
    assert gpu.now <= 9.5 * 60
    assert gpu.verdicts(MOST_VALUABLE) == ["passed"] * 5


def test_at_the_fastest_compilation_everything_fits(gpu):
    gpu.compile_seconds = FASTEST_COMPILE
    gpu.check()
    assert gpu.verdicts([*MOST_VALUABLE, "DAAC", "SPO"]) == ["passed"] * 7


def test_what_finds_no_time_is_not_checked_and_no_failure(gpu):
    assert gpu.check(minutes=2) == 0
    assert gpu.now == pytest.approx(120)
    assert gpu.verdicts(MOST_VALUABLE) == ["passed", *["not checked"] * 4]
    assert gpu.row("PPO", "## Targets") == ["5.5", "–", "not checked"]


def test_a_job_that_hangs_leaves_time_for_the_next(gpu):
    gpu.iteration_seconds[README] = 1e6
    gpu.check()
    assert gpu.verdicts(MOST_VALUABLE[:4]) == ["not checked", *["passed"] * 3]


def test_the_page_is_written_after_each_part(gpu):
    gpu.check()
    assert f"| {README} | not checked |" in gpu.pages_seen[README]
    assert f"| {README} | passed |" in gpu.pages_seen["PPO"]


def test_the_page_holds_the_speeds_against_the_targets(gpu):
    gpu.iteration_seconds["Dual-agent"] = 1.0
    gpu.check()
    assert gpu.row("PPO", "## Targets") == ["5.5", "3.45", "not met"]
    assert gpu.row("Dual-agent", "## Targets") == ["2", "2.21", "met"]
    assert "would take 1.7 hours" in gpu.page.read_text(encoding="utf-8")


def test_without_a_network_the_check_goes_on_without_cleanrl(gpu, monkeypatch):
    def install(folder, seconds):
        gpu.spend(seconds, seconds)
        raise cleanrl.NotInstalled("pip could not fetch it")

    monkeypatch.setattr(cleanrl, "install", install)
    assert gpu.check() == 0
    assert gpu.verdicts(MOST_VALUABLE) == ["passed", "passed", "not checked", "passed", "passed"]


def test_cleanrl_that_does_not_run_is_no_failure_of_ours(gpu):
    gpu.crashes.add(cleanrl.NAME)
    assert gpu.check() == 0


def test_a_script_that_crashes_fails_the_check_and_the_rest_is_still_measured(gpu):
    gpu.crashes.add("PPO")
    assert gpu.check() == 1
    assert gpu.verdicts(["PPO", "Dual-agent"]) == ["FAILED", "passed"]
    assert "\n    no kernel | image" in gpu.page.read_text(encoding="utf-8")


@pytest.mark.parametrize("difference", [0.16, float("nan")])
def test_a_gradient_far_from_eager_fp32_fails_the_check(gpu, difference):
    gpu.differences[README] = difference
    assert gpu.check() == 1


@pytest.mark.parametrize("minutes", [9.5, 6])
def test_a_cuda_test_that_fails_fails_the_check_even_if_time_then_runs_out(gpu, minutes):
    gpu.test_output = "[gw0] FAILED tests/test_graphs.py"
    assert gpu.check(minutes=minutes) == 1


def test_a_gpu_that_cannot_be_used_ends_the_check_at_once_with_the_fix(gpu, monkeypatch):
    monkeypatch.setattr(page, "this_machine", lambda: Machine(problem="Update the driver"))
    assert "Update the driver" in gpu.check()
    assert gpu.row("problem") == ["Update the driver"]
    assert gpu.now == 0


def test_without_a_gpu_the_page_is_a_rehearsal_whose_tests_and_targets_were_not_checked(gpu, monkeypatch):
    monkeypatch.setattr(page, "this_machine", Machine)
    gpu.check()
    assert "a rehearsal on the CPU" in gpu.page.read_text(encoding="utf-8")
    assert gpu.verdicts(["CUDA tests"]) == ["not checked"]
    assert gpu.row("PPO", "## Targets")[-1] == "not checked"


@pytest.mark.parametrize("minutes", [0, -1, float("nan"), float("inf")])
def test_minutes_that_cannot_be_are_refused(gpu, minutes):
    assert "--minutes" in gpu.check(minutes=minutes)


def test_a_page_that_cannot_be_written_is_refused_before_any_job(gpu, tmp_path):
    gpu.page = tmp_path
    assert "cannot write --out" in gpu.check()
    assert gpu.now == 0


PPO_CANDIDATES = [f"PPO + {name}" for name in ("lanes", "stock-conv", "stock-pool", "graphed-update", "autotuner")]


@pytest.mark.parametrize(("compile_seconds", "reached"), [(FASTEST_COMPILE, 5), (SLOWEST_COMPILE, 4)])
def test_the_candidates_keep_to_their_own_ten_minutes(gpu, compile_seconds, reached):
    gpu.compile_seconds = compile_seconds
    assert gpu.check(try_candidates) == 0
    assert gpu.now <= 9.5 * 60
    assert gpu.verdicts(PPO_CANDIDATES[:reached]) == ["passed"] * reached


@pytest.mark.parametrize(
    ("candidate", "time_ratio", "verdict"),
    [
        ("stock-conv", 1.09, "PaddedConv gains 9.0%: delete it"),
        ("stock-pool", 1.11, "CompiledPool gains 11.0%: keep it"),
        ("lanes", 0.8, "it gains 25.0%: it wins"),
        ("lanes", 0.995, "it gains 0.5%: it does not win"),
    ],
)
def test_a_candidates_verdict(gpu, candidate, time_ratio, verdict):
    gpu.iteration_seconds[f"PPO + {candidate}"] = time_ratio * ITERATION_SECONDS["PPO"]
    gpu.check(try_candidates)
    assert gpu.row(f"PPO + {candidate}", "## Verdicts") == [verdict]


def test_a_fast_candidate_with_a_wrong_gradient_does_not_win_and_is_no_error(gpu):
    gpu.iteration_seconds["PPO + lanes"] = 0.1
    gpu.differences["PPO + lanes"] = 0.5
    assert gpu.check(try_candidates) == 0
    assert gpu.row("PPO + lanes", "## Verdicts") == ["it failed"]


def test_every_candidate_is_tried():
    assert {name for _, names in try_candidates.TRIALS for name in names} == set(CANDIDATES)


@pytest.mark.slow
def test_ordinary_timing_does_not_import_the_candidates():
    modules = "benchmark.speed, benchmark.gpu_check, benchmark.timing.stopwatch"
    program = f"import sys, {modules}; sys.exit('benchmark.candidates' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], cwd=ROOT).returncode == 0
