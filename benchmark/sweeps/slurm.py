"""Run jobs as one Slurm array. A job that is preempted or out of time is queued again, and its script resumes."""

import contextlib
import getpass
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import submitit

from benchmark.cli import UserError, require
from benchmark.folders.formats import logged_steps
from benchmark.sweeps.jobs import Job, show_progress

POLL_SECONDS = 10
LONGEST_WARNING_SECONDS = 900  # for the last iteration and its checkpoint; on a CPU, or in PPG, those take minutes
MOST_STALLS = 3  # attempts in a row that get no further, after which a job is not queued again
CLUSTER_VARIABLES = ("SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT", "SBATCH_")  # how to reach it, and the user's options
RIVALS = {  # options that sbatch refuses beside one of our defaults
    "gres": {"gpus", "gpus_per_node", "gpus_per_task", "gpus_per_socket"},
    "cpus_per_task": {"cpus_per_gpu"},
    "mem": {"mem_per_cpu", "mem_per_gpu"},
}


def sbatch_options(given: tuple[str, ...], jobs: list[Job], needs_gpu: bool) -> dict[str, str]:
    """The user's options, with our defaults where they do not clash. An empty value removes a default."""
    own = {"time": "720"}
    for word in given:
        name, equals, value = word.partition("=")
        require(equals, f"--sbatch takes name=value, not {word!r}")
        own[name.lstrip("-").replace("-", "_")] = value
    minutes = own["time"]
    require(minutes.isdecimal() and int(minutes) >= 2, f"--sbatch time takes minutes, 2 or more, not {minutes!r}")

    defaults = {"cpus_per_task": "1"}
    if needs_gpu and any(job.uses_gpu for job in jobs):
        defaults = {"gres": "gpu:1", "cpus_per_task": "8"}
    if needs_gpu:  # the CPU presets' rollouts are small
        defaults["mem"] = f"{max(job.memory_gb for job in jobs)}G"
    kept = {name: value for name, value in defaults.items() if RIVALS[name].isdisjoint(own)}
    return {name: value for name, value in (kept | own).items() if value}


@dataclass
class Task:
    """What a node runs."""

    job: Job
    patience: float  # the seconds that the script has for saving
    reached: tuple[int, ...] = ()  # the step that each earlier attempt had logged at its end

    def __call__(self) -> int:
        cores = min(len(os.sched_getaffinity(0)), int(os.environ.get("SLURM_CPUS_ON_NODE", sys.maxsize)))
        # Slurm's warning reaches every process of the job. The script must wait for the signal from checkpoint().
        status = self.job.run(cores, preexec_fn=lambda: signal.signal(signal.SIGUSR2, signal.SIG_IGN))
        if status in (128 + signal.SIGTERM, -signal.SIGTERM):
            sys.exit(1)  # preempted or cancelled: leave no result, as Slurm may run this task again
        return status

    def checkpoint(self) -> submitit.helpers.DelayedSubmission | None:
        """Called by submitit at Slurm's warning. A script that outlasts our patience keeps its last checkpoint."""
        if self.job.process:
            self.job.stop()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.job.process.wait(self.patience)
            self.job.stop(signal.SIGKILL)

        reached = (*self.reached, logged_steps(self.job.folder))
        earlier = reached[:-MOST_STALLS]
        if self.job.steps and earlier and max(reached) == max(earlier):
            print("error: the run gets no further within a job's time. Raise --sbatch time.", file=sys.stderr)
            return None
        return submitit.helpers.DelayedSubmission(Task(replace(self.job), self.patience, reached))


def submit(jobs: list[Job], workers: int | None, options: dict[str, str], folder: Path) -> list[submitit.Job]:
    require(shutil.which("sbatch"), "--slurm needs Slurm's sbatch, which is not on the PATH")
    minutes = int(options.pop("time"))
    warning = min(LONGEST_WARNING_SECONDS, 60 * minutes // 4)
    patience = 0.8 * warning  # the rest is for queueing the job again
    executor = submitit.SlurmExecutor(folder, max_num_timeout=1000)
    executor.update_parameters(time=minutes, signal_delay_s=warning, array_parallelism=workers or len(jobs))
    executor.update_parameters(additional_parameters={"job_name": "baselines", "requeue": True, **options})
    if "cpus_per_task" in options:  # in Slurm 22.05 to 23.02, srun does not take this from the job
        executor.update_parameters(srun_args=[f"--cpus-per-task={options['cpus_per_task']}"])

    cluster = {name: value for name, value in os.environ.items() if name.startswith(CLUSTER_VARIABLES)}
    try:
        with submitit.helpers.clean_env():  # within another job, its variables would pass to ours, and clash
            os.environ.update(cluster)
            return executor.submit_array([Task(job, patience) for job in jobs])
    except submitit.core.utils.FailedJobError as error:
        raise UserError(f"Slurm refused the jobs (change their options with --sbatch): {error}") from None


def is_queued(array_id: str) -> bool:
    """Asks squeue, since submitit's own status needs the accounting database. No answer counts as still queued."""
    time.sleep(POLL_SECONDS)
    command = ["squeue", "--noheader", "--user", getpass.getuser(), "--format", "%F"]
    answer = subprocess.run(command, capture_output=True, text=True)
    return answer.returncode != 0 or array_id in answer.stdout.split()


def run_on_slurm(jobs: list[Job], workers: int | None, options: dict[str, str], folder: Path) -> Iterator[Job]:
    """Yields the jobs that failed. `folder` is for Slurm's own logs."""
    handles = submit(jobs, workers, options, folder)
    array_id = handles[0].job_id.partition("_")[0]
    print(f"Submitted. Ctrl-C leaves the jobs running, and `scancel {array_id}` stops them.")
    print(f"Slurm's own logs are in {folder}", flush=True)
    show_progress(jobs, lambda: jobs if is_queued(array_id) else [])
    for job, handle in zip(jobs, handles):
        result = handle.paths.result_pickle
        if not result.exists() or submitit.core.utils.pickle_load(result) != ("success", 0):
            yield job
