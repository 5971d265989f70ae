"""Running jobs on this machine: their workers, their deadline, and Ctrl-C."""

import math
import multiprocessing
import os
import signal
import sys
import time

import pytest
from helpers import TINY, ppo

from benchmark import reproduce
from benchmark.sweeps import local
from benchmark.sweeps.jobs import Job
from benchmark.sweeps.presets import MAZE

NEVER_SAVES = """
import pathlib, signal, sys, time
folder = pathlib.Path(sys.argv[-1])
signal.signal(signal.SIGINT, signal.SIG_IGN)
signal.signal(signal.SIGTERM, lambda *_: (folder / "asked").touch())
(folder / "started").touch()
time.sleep(600)
"""
LOGS_A_ROW = "import sys, time; time.sleep(0.1); open(sys.argv[1], 'w').write('global_step\\n5\\n'); time.sleep(600)"


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(local, "POLL_SECONDS", 0.01)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def start_sweep(tmp_path):
    """In a process group of its own, as in a terminal, where Ctrl-C goes to the whole group."""
    started = []

    def run(argv):
        os.setpgrp()
        reproduce.main(argv)

    def start(method, overrides=""):
        flags = f"--preset smoke --games {MAZE} --workers 1 -- {overrides}".split()
        argv = ["--out", str(tmp_path), "--methods", str(method), *flags]
        started.append(multiprocessing.get_context("fork").Process(target=run, args=(argv,)))
        started[0].start()
        return started[0]

    yield start
    if started[0].is_alive():
        os.killpg(started[0].pid, signal.SIGKILL)


def test_every_gpu_gets_a_worker_and_its_share_of_the_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    expected = [{"OMP_NUM_THREADS": "8", "PROCGEN_THREADS": "8", "CUDA_VISIBLE_DEVICES": name} for name in "37"]
    assert local.make_workers(["3", "7"], 16, 72, None) == expected


def test_a_number_of_threads_that_the_user_has_set_stays(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert local.make_workers([], 4, 2, None) == [{"OMP_NUM_THREADS": "1", "PROCGEN_THREADS": "2"}] * 2


def test_a_job_that_is_given_up_is_stopped_and_is_no_failure(tmp_path):
    codes = {"hopeless": "import time; time.sleep(600)", "failing": "1 / 0", "fine": "pass"}
    jobs = [Job(name, [sys.executable, "-c", code], tmp_path / name) for name, code in codes.items()]
    assert local.run_locally(jobs, 1, lambda job: job.name == "hopeless", math.inf) == [jobs[1]]
    assert jobs[2].log.exists()


def test_after_the_deadline_a_job_still_logs_an_iteration_and_no_other_starts(tmp_path):
    first = Job("first", [sys.executable, "-c", LOGS_A_ROW, str(tmp_path / "metrics.csv")], tmp_path, steps=10)
    second = Job("second", ["true"], tmp_path / "second")
    assert local.run_locally([first, second], 1, lambda job: False, deadline=0) == []
    assert first.share_done() == 0.5
    assert not second.log.exists()


@pytest.mark.slow
def test_ctrl_c_saves_every_logged_iteration_and_starts_no_other_run(tmp_path, start_sweep):
    sweep = start_sweep("ppo", f"{TINY} --total-timesteps 1e9")
    job = Job("", [], tmp_path / "runs/benchmark.maze.env%3AMaze-v0__ppo__1")
    wait_until(job.logged_steps)
    os.killpg(sweep.pid, signal.SIGINT)
    sweep.join(120)

    assert sweep.exitcode == 130
    assert ppo.read_run(job.run_dir)["global_step"] == job.logged_steps()
    assert list(job.run_dir.parent.iterdir()) == [job.run_dir]


@pytest.mark.slow
def test_the_first_ctrl_c_waits_for_a_job_and_the_second_ends_it(tmp_path, start_sweep):
    (tmp_path / "slow.py").write_text(NEVER_SAVES)
    sweep = start_sweep(tmp_path / "slow.py")
    wait_until(lambda: list(tmp_path.glob("runs/*/started")))
    os.killpg(sweep.pid, signal.SIGINT)
    wait_until(lambda: list(tmp_path.glob("runs/*/asked")))
    assert sweep.is_alive()

    os.killpg(sweep.pid, signal.SIGINT)
    sweep.join(120)
    assert sweep.exitcode == 130
    with pytest.raises(ProcessLookupError):  # no process is left in the group
        os.killpg(sweep.pid, 0)
