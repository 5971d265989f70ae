"""Slurm, with its commands mocked."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import executable

from benchmark import reproduce
from benchmark.sweeps import slurm
from benchmark.sweeps.jobs import Job

SLOW_TO_SAVE = """
import signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.2), sys.exit(143)))
print(flush=True)
time.sleep(600)
"""


@pytest.fixture
def submit(tmp_path, monkeypatch):
    """Submits a sweep to a Slurm that runs nothing, and returns the text of its batch file."""
    executable(tmp_path / "sbatch", f"env > '{tmp_path}/env'; echo Submitted batch job 7")
    for name in ("squeue", "srun", "sacct"):
        executable(tmp_path / name, "")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(reproduce.report, "main", lambda *_: None)

    def run(flags):
        with pytest.raises(SystemExit, match="failed"):
            reproduce.main(["--out", str(tmp_path), "--slurm", "--games", "maze", "--seeds", "1", *flags.split()])
        return next(tmp_path.glob("slurm/*.sh")).read_text()

    return run


def resources(batch_file):
    return dict(re.findall(r"(?m)^#SBATCH --(gres|mem|cpus-per-task)=(.*)$", batch_file))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--methods ppo", {"gres": "gpu:1", "cpus-per-task": "8", "mem": "16G"}),
        ("--methods ppo ppg", {"gres": "gpu:1", "cpus-per-task": "8", "mem": "32G"}),
        ("--methods ppg --no-cuda", {"cpus-per-task": "1", "mem": "32G"}),
        ("--methods ppg --sbatch mem=20G gres=", {"cpus-per-task": "8", "mem": "20G"}),
        ("--methods ppo --preset cpu", {"cpus-per-task": "1"}),
    ],
)
def test_a_sweep_asks_for_what_its_runs_need(submit, flags, expected):
    assert resources(submit(flags)) == expected


@pytest.mark.parametrize(
    ("given", "gone"), [("mem_per_cpu=2G", "mem"), ("gpus-per-node=1", "gres"), ("cpus-per-gpu=4", "cpus-per-task")]
)
def test_an_sbatch_option_replaces_the_default_that_it_clashes_with(given, gone):
    own = slurm.read_sbatch((given,))
    options = slurm.sbatch_options(own, [Job("", [], Path())], needs_gpu=True)
    assert set(options) == {"mem", "gres", "cpus-per-task", *own} - {gone}


@pytest.mark.parametrize(("minutes", "seconds"), [(720, 900), (2, 30)])
def test_the_warning_leaves_time_to_finish_an_iteration(submit, minutes, seconds):
    assert f"--signal=USR2@{seconds}\n" in submit(f"--methods ppo --sbatch time={minutes}")


def test_jobs_sent_from_inside_a_job_do_not_inherit_it_and_a_failure_has_a_log(submit, tmp_path, monkeypatch):
    for name in ("SLURM_CONF", "SLURM_MEM_PER_CPU", "SLURM_CPU_BIND", "SBATCH_ACCOUNT"):
        monkeypatch.setenv(name, "x")
    assert re.search("(?m)^srun .*--cpus-per-task=8", submit("--methods ppo"))

    inherited = re.findall(r"(?m)^S(?:LURM|BATCH)_\w+", (tmp_path / "env").read_text())
    assert sorted(inherited) == ["SBATCH_ACCOUNT", "SLURM_CONF"]
    assert os.environ["SLURM_CPU_BIND"] == "x"
    assert "Slurm job 7" in (tmp_path / "runs/maze__ppo__1/log.txt").read_text()


@pytest.mark.parametrize(("patience", "status"), [(60, 143), (0, -signal.SIGKILL)])
def test_a_script_has_the_patience_to_save_in_and_is_queued_again_either_way(tmp_path, patience, status):
    task = slurm.Task(Job("slow", [], tmp_path), patience)
    with subprocess.Popen([sys.executable, "-c", SLOW_TO_SAVE], stdout=subprocess.PIPE) as task.process:
        task.process.stdout.readline()
        assert task.checkpoint().function.job == task.job
        assert task.process.wait() == status


@pytest.mark.parametrize(("steps", "attempts"), [([5, 5, 5, 5, 5], 4), ([5, 5, 5, 6, 6, 6, 7], 7)])
def test_a_job_that_gets_no_further_three_times_in_a_row_is_not_queued_again(tmp_path, steps, attempts):
    task = slurm.Task(Job("short of time", [], tmp_path, steps=10), patience=0)
    made = 0
    for step in steps:
        made += 1
        (tmp_path / "metrics.csv").write_text(f"global_step\n{step}\n")
        again = task.checkpoint()
        if again is None:
            break
        task = again.function
    assert made == attempts


@pytest.mark.slow
def test_a_job_gets_the_users_threads_or_else_the_cores_that_it_may_use(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))
    task = slurm.Task(Job("threads", ["sh", "-c", "echo $OMP_NUM_THREADS"], tmp_path), patience=0)
    task()
    monkeypatch.delenv("OMP_NUM_THREADS")
    task()
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "3")  # on a cluster that does not bind jobs to cores
    task()
    assert task.job.log.read_text().split() == ["1", "8", "3"]
