"""Timing in turns, and what benchmark/speed.py makes of the timings."""

import csv
import subprocess
import time
from operator import itemgetter

import psutil
import pytest
from helpers import ROOT

from benchmark import speed
from benchmark.common.scripts import import_script
from benchmark.recipes import build
from benchmark.timing import cleanrl, comparisons, tables
from benchmark.timing.cases import CLEANRL_TASK, DUAL, PPO, Case, Sizes, cleanrl_case
from benchmark.timing.machine import Machine
from benchmark.timing.processes import OutOfTime, run_to_end
from benchmark.timing.stopwatch import COMPARE
from benchmark.timing.turns import Lap, RunFailed, Timing, time_in_turns

SIZES = Sizes(envs=2, steps=4, minibatches=2)
STAND_IN = """
import json, os, sys, time
log, name, *_ = sys.argv[1:]
while True:
    with open(log, "a") as file:
        print(name, os.getpid(), file=file)
    if name == "crashes":
        sys.exit("out of memory")
    if name == "hangs":
        time.sleep(600)
    print(json.dumps({"seconds": 2.0}), flush=True)
    sys.stdin.readline()
"""


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Makes cases whose process only notes each of its turns in turns.txt."""
    (tmp_path / "stand_in.py").write_text(STAND_IN)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    return lambda name: Case(name, tmp_path / "turns.txt", name, launcher=("stand_in",))


def turns_in(folder):
    return [line.split() for line in (folder / "turns.txt").read_text().splitlines()]


def test_runs_take_turns_in_an_order_that_reverses_and_the_warm_up_is_not_counted(stand_in, tmp_path):
    timings = time_in_turns([stand_in("a"), stand_in("b")], SIZES, 3)
    assert "".join(name for name, _ in turns_in(tmp_path)) == "ab" + "ab" + "ba" + "ab"
    assert timings[0].rates == [4.0, 4.0, 4.0]


def test_a_run_that_crashes_is_named_with_its_output_and_the_other_is_ended(stand_in, tmp_path):
    with pytest.raises(RunFailed, match="crashes ended with status 1:\nout of memory"):
        time_in_turns([stand_in("a"), stand_in("crashes")], SIZES, 1)
    assert not psutil.pid_exists(int(turns_in(tmp_path)[0][1]))


def test_a_run_that_hangs_is_stopped(stand_in):
    with pytest.raises(OutOfTime):
        time_in_turns([stand_in("hangs")], SIZES, 1, seconds=0.05)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_what_a_process_started_ends_with_it():
    done = run_to_end(["sh", "-c", "sleep 60 > /dev/null 2>&1 & echo $!"], 60)
    for _ in range(600):  # a signal takes a moment
        if has_ended(int(done.stdout)):
            break
        time.sleep(0.05)
    assert has_ended(int(done.stdout))


@pytest.mark.slow
def test_the_stopwatch_times_a_real_script_and_its_parts():
    case = Case("Dual-agent", DUAL, f"{CLEANRL_TASK} --no-cuda --no-bf16 --update-epochs 1 {COMPARE}")
    [timing] = time_in_turns([case], SIZES, 2)
    lap = timing.laps[-1]

    assert len(timing.laps) == 2
    assert lap.path == "fp32, not compiled"
    assert set(lap.parts) == {"env", "rollout", "update"}
    assert lap.parts["env"] < lap.parts["rollout"]
    assert lap.parts["rollout"] + lap.parts["update"] < lap.seconds
    assert set(lap.differences) == {"the rollout's values", "the gradient of agent_loss"}


@pytest.mark.slow
def test_cleanrl_is_timed_by_the_line_that_ends_its_iteration_with_its_own_packages(tmp_path):
    script = cleanrl.script_in(tmp_path)
    script.parent.mkdir()
    (tmp_path / "gym.py").write_text("OWN = True")
    ends = tmp_path / "ends.txt"
    lines = ["from gym import OWN", "for number in range(9):", "    print('return 1')"]
    lines += [f"    open({str(ends)!r}, 'w').write(str(number + 1))", "    print('SPS:', 9)"]
    script.write_text("\n".join(lines))

    time_in_turns([cleanrl_case(tmp_path)], SIZES, 2)
    assert ends.read_text() == "3"  # one warms up


def test_cleanrl_that_is_there_needs_no_network_and_one_that_is_not_says_how_to_get_it(tmp_path, monkeypatch):
    def no_network(command, seconds):
        raise OutOfTime

    monkeypatch.setattr(cleanrl, "run_to_end", no_network)
    with pytest.raises(cleanrl.NotInstalled, match="python -m benchmark.timing.cleanrl"):
        cleanrl.install(tmp_path)

    monkeypatch.delattr(cleanrl, "run_to_end")
    cleanrl.script_in(tmp_path).parent.mkdir()
    cleanrl.script_in(tmp_path).touch()
    cleanrl.install(tmp_path)


def timing_of(seconds, agents=1):
    return Timing(Case("", PPO, agents=agents), SIZES, 0.0, [Lap(lap) for lap in seconds])


def test_a_ratio_is_taken_turn_by_turn_so_that_drift_cancels():
    baseline = timing_of([1, 2, 4])
    assert timing_of([2, 4, 1]).speed_beside(baseline) == 0.5  # the medians alone would give 1


def test_two_agents_cost_is_for_one_agents_step():
    assert tables.cost_beside(timing_of([3], agents=2), timing_of([1])) == pytest.approx(1.5)


@pytest.fixture
def timed(monkeypatch):
    """The comparisons that speed.py asks for, with a stand-in in which each case takes a second more than the last."""
    asked = []

    def time_in_turns(cases, sizes, iterations):
        asked.append(comparisons.Comparison(cases, sizes))
        return [Timing(case, sizes, 9.0, [Lap(place)] * iterations) for place, case in enumerate(cases, 1)]

    monkeypatch.setattr(speed, "time_in_turns", time_in_turns)
    monkeypatch.setattr(speed, "this_machine", lambda: Machine(cpu="=Zen", cores=2, torch="2.13.0"))
    monkeypatch.setattr(cleanrl, "install", lambda folder: None)
    return asked


def run_speed(folder, flags):
    """The CSV's rows."""
    out = folder / "speed.csv"
    speed.main(speed.parse(speed.Args, None, [*flags.split(), "--out", str(out)]), folder)
    with open(out, encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_the_csv_has_each_rate_and_ratio_with_the_hardware(timed, tmp_path):
    rows = run_speed(tmp_path, "--parts sizes --minibatches Small")
    cells = itemgetter("method", "steps_per_second", "speed_ratio", "cost_of_an_agent_step", "cpu")
    assert [list(cells(row)) for row in rows] == [
        [cleanrl.NAME, "1024.0", "1.0", "1.0", "'=Zen"],
        ["PPO", "512.0", "0.5", "2.0", "'=Zen"],
        ["Dual-agent", "341.3", "0.333", "1.5", "'=Zen"],
    ]


def test_each_size_is_timed_in_each_precision(timed, tmp_path):
    run_speed(tmp_path, "--parts sizes --precisions fp32 bf16")
    asked = [(one.sizes.batch // one.sizes.minibatches, one.cases[-1].flags.split()[-1]) for one in timed]
    assert asked == [(2048, "--no-bf16"), (128, "--no-bf16"), (2048, "--bf16"), (128, "--bf16")]


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a clone")
def test_against_times_that_commits_ppo_beside_todays_and_nothing_else(timed, tmp_path):
    run_speed(tmp_path, "--against HEAD --minibatches small")
    [comparison] = timed
    earlier, today = comparison.cases

    assert earlier.script.read_bytes() == subprocess.check_output(["git", "show", "HEAD:./ppo_procgen.py"], cwd=ROOT)
    assert earlier.script != PPO
    assert today.script == PPO


@pytest.mark.slow
def test_each_recipe_takes_its_flags_counts_its_agents_and_has_ppgs_auxiliary_phase(timed, tmp_path):
    run_speed(tmp_path, "--parts recipes")
    assert len(timed) == len(build.RECIPES)
    for comparison in timed:
        case = comparison.cases[1]
        script = import_script(case.script)
        args = script.validate(script.parse_args(case.command(comparison.sizes, 1)[3:]))
        assert getattr(args, "phase_iterations", 1) == 1
        assert case.agents == (2 if hasattr(args, "attack_coef") else 1)


def test_the_usual_parts_all_reach_the_csv(timed, tmp_path):
    assert {row["part"] for row in run_speed(tmp_path, "")} == {"sizes", "methods", "wpo", "scaling"}


@pytest.mark.parametrize("as_saved", [str, str.rstrip, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_a_second_run_adds_to_the_csv(timed, tmp_path, as_saved):
    first = run_speed(tmp_path, "--parts wpo")
    out = tmp_path / "speed.csv"
    out.write_bytes(as_saved(out.read_text(encoding="utf-8")).encode())
    assert run_speed(tmp_path, "--parts wpo")[: len(first) + 1] == [*first, first[0]]


def test_another_table_is_left_as_it_is(timed, tmp_path):
    (tmp_path / "speed.csv").write_text("mine,too\n")
    with pytest.raises(SystemExit, match="other columns"):
        run_speed(tmp_path, "--parts wpo")
    assert (tmp_path / "speed.csv").read_text() == "mine,too\n"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--iterations 0", "--iterations must be 1 or more"),
        ("--num-steps -1", "--num-steps must be 1 or more"),
        ("--against nowhere", "no commit 'nowhere'"),
        ("--parts", "at least one value"),
    ],
)
def test_flags_that_cannot_work_are_refused_before_anything_is_timed(timed, tmp_path, flags, message):
    with pytest.raises(SystemExit, match=message):
        run_speed(tmp_path, flags)
    assert timed == []
