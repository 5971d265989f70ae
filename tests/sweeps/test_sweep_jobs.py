"""Running jobs on this machine, and on a Slurm whose commands are stand-ins."""

import os
import re
import signal
import threading
import time

import pytest
from helpers import executable
from sweeps.sweep_helpers import make_up, requests_of

from benchmark.sweeps import jobs, slurm
from benchmark.sweeps.jobs import Job
from benchmark.sweeps.plan import Options, plan, run_jobs

SLOW_TO_SAVE = "trap 'sleep 0.1; echo saved; exit 143' TERM; echo started; while :; do sleep 0.01; done"
NEVER_SAVES = "trap '' TERM; echo started; sleep 30; echo outlived"


def shell_job(folder, *scripts):
    return Job(folder.name, [["sh", "-c", script] for script in scripts], folder, uses_gpu=True)


def log_of(job):
    return (job.folder / "log.txt").read_text().split()


def wait_for_start(job):
    while not (job.process and log_of(job)):
        time.sleep(0.01)


def test_a_failure_ends_its_own_job_only_and_a_diverged_run_is_no_failure(tmp_path):
    [request] = requests_of(tmp_path, "--preset smoke --methods ppo --seeds 1")
    diverged = shell_job(make_up(request, 0, diverged=256), "exit 1")
    failing = shell_job(tmp_path / "failing", "exit 1", "echo evaluated")
    fine = shell_job(tmp_path / "fine", "echo trained", "echo evaluated")
    assert run_jobs([diverged, failing, fine], Options(workers=1), tmp_path) == [failing]
    assert log_of(failing) == []
    assert log_of(fine) == ["trained", "evaluated"]


def test_a_gpu_has_one_job_at_a_time_with_its_share_of_the_cores(tmp_path, monkeypatch):
    monkeypatch.setattr(jobs.torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,7")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(40))
    script = "echo $CUDA_VISIBLE_DEVICES $OMP_NUM_THREADS $PROCGEN_THREADS"
    long = shell_job(tmp_path / "long", f"{script}; until [ -e '{tmp_path}/last' ]; do sleep 0.01; done")
    short = shell_job(tmp_path / "short", script)
    last = shell_job(tmp_path / "last", script)
    jobs.run_locally([long, short, last], None)
    assert {log_of(long)[0], log_of(short)[0]} == {"3", "7"}
    assert log_of(last) == [log_of(short)[0], "1", "16"]  # OMP_NUM_THREADS is the tests' own


@pytest.mark.slow
@pytest.mark.parametrize(("number", "stop"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)])
def test_a_signal_lets_a_job_save_and_starts_no_other(tmp_path, number, stop):
    first = shell_job(tmp_path / "first", SLOW_TO_SAVE, "echo evaluated")
    second = shell_job(tmp_path / "second", "true")
    threading.Thread(target=lambda: (wait_for_start(first), os.kill(os.getpid(), number)), daemon=True).start()
    with pytest.raises(stop):
        jobs.run_locally([first, second], 1)
    assert log_of(first) == ["started", "saved"]
    assert not second.folder.exists()


@pytest.fixture
def submit(tmp_path, monkeypatch):
    """Submits a sweep to a Slurm that runs nothing, and returns its batch file's options."""
    executable(tmp_path / "sbatch", f"env > '{tmp_path}/env'; echo Submitted batch job 7")
    for name in ("squeue", "srun", "sacct"):
        executable(tmp_path / name, "")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def run(flags, sbatch="", needs_gpu=True):
        todo = plan(requests_of(tmp_path, f"--games maze --seeds 1 --methods {flags}"), "stop", False)
        assert run_jobs(todo, Options(slurm=True, sbatch=tuple(sbatch.split())), tmp_path, needs_gpu) == todo
        text = next(tmp_path.glob("slurm/*.sh")).read_text()
        return " ".join(re.findall(r"(?m)^#SBATCH --((?:gres|gpus|mem|cpus|signal)\S*)", text))

    return run


@pytest.mark.parametrize(
    ("flags", "sbatch", "needs_gpu", "expected"),
    [
        ("ppo", "", True, "cpus-per-task=8 gres=gpu:1 mem=16G signal=USR2@900"),
        ("ppo ppg -- --no-cuda", "time=2", True, "cpus-per-task=1 mem=32G signal=USR2@30"),
        ("ppo", "gpus=2 mem-per-cpu=2G cpus_per_task=", True, "gpus=2 mem-per-cpu=2G signal=USR2@900"),
        ("ppo", "", False, "cpus-per-task=1 signal=USR2@900"),
    ],
)
def test_a_sweep_asks_slurm_for_what_its_runs_need(submit, flags, sbatch, needs_gpu, expected):
    assert submit(flags, sbatch, needs_gpu) == expected


def test_jobs_sent_from_inside_a_job_do_not_inherit_it(submit, tmp_path, monkeypatch):
    for name in ("SLURM_CONF", "SLURM_MEM_PER_CPU", "SBATCH_ACCOUNT"):
        monkeypatch.setenv(name, "x")
    submit("ppo")
    inherited = re.findall(r"(?m)^S(?:LURM|BATCH)_\w+", (tmp_path / "env").read_text())
    assert sorted(inherited) == ["SBATCH_ACCOUNT", "SLURM_CONF"]


@pytest.mark.parametrize(
    ("script", "patience", "log"), [(SLOW_TO_SAVE, 60, ["started", "saved"]), (NEVER_SAVES, 0, ["started"])]
)
def test_at_slurms_warning_a_script_may_save_and_is_queued_again_either_way(tmp_path, script, patience, log):
    job = shell_job(tmp_path, script)
    thread = threading.Thread(target=job.run, args=[1])
    thread.start()
    wait_for_start(job)
    again = slurm.Task(job, patience).checkpoint().function.job
    thread.join()
    assert log_of(job) == log
    assert again == shell_job(tmp_path, script)


def test_a_preempted_job_leaves_no_result(tmp_path):
    with pytest.raises(SystemExit):
        slurm.Task(shell_job(tmp_path, "exit 143"), patience=0)()


@pytest.mark.parametrize(("steps", "requeues"), [([5, 5, 5, 5, 5], 3), ([5, 5, 5, 6, 6, 6, 7], 7)])
def test_a_job_that_gets_no_further_three_times_in_a_row_is_not_queued_again(tmp_path, steps, requeues):
    task = slurm.Task(Job("short of time", [], tmp_path, steps=10), patience=0)
    for step in steps:
        (tmp_path / "metrics.csv").write_text(f"global_step\n{step}\n")
        again = task.checkpoint()
        if again:
            task = again.function
    assert len(task.reached) == requeues
