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
from pathlib import Path

import submitit

from benchmark.sweeps.jobs import Job, progress_bar, thread_variables, usable_cores
from ppo_procgen import RunError, require

POLL_SECONDS = 10
DEFAULT_MINUTES = "720"
MEMORY_GB = 16
PPG_MEMORY_GB = 32  # it keeps 6.4 GB of frames, and maps as much again while it resumes

# At Slurm's warning a script finishes its iteration and then saves. That can be slow: the first iteration
# compiles, PPG's may hold an auxiliary phase and write 6.4 GB, and on a CPU a default iteration takes minutes.
LONGEST_WARNING_SECONDS = 900
WARNING_SHARE = 0.25  # of a job's time, if that is less
PATIENCE_SHARE = 0.8  # of the warning, so that the rest is left for queueing the job again
MOST_STALLS = 3  # attempts in a row that get no further, after which a job is not queued again

CLUSTER_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")  # these say how to reach it
RIVALS = {  # sbatch options that cannot stand beside one of our defaults
    "gres": {"gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket"},
    "cpus-per-task": {"cpus-per-gpu"},
    "mem": {"mem-per-cpu", "mem-per-gpu"},
}


def read_sbatch(given: tuple[str, ...]) -> dict[str, str]:
    """The user's options, by sbatch's long names."""
    options = {}
    for word in given:
        name, equals, value = word.partition("=")
        require(equals, f"--sbatch takes name=value, not {word!r}")
        options[name.lstrip("-").replace("_", "-")] = value

    minutes = options.get("time") or DEFAULT_MINUTES
    is_valid = minutes.isdecimal() and int(minutes) >= 2
    require(is_valid, f"--sbatch time takes a number of minutes, 2 or more, not {minutes!r}")
    return options | {"time": minutes}


def sbatch_options(own: dict[str, str], jobs: list[Job], needs_gpu: bool) -> dict[str, str]:
    """The user's options, with our defaults where they do not clash. An empty value removes a default."""
    defaults = {"cpus-per-task": "1"}
    if needs_gpu and any(job.may_use_gpu for job in jobs):
        defaults = {"gres": "gpu:1", "cpus-per-task": "8", "mem": f"{MEMORY_GB}G"}
    if needs_gpu and any(job.algorithm == "ppg" for job in jobs):  # the CPU presets' rollouts are small
        defaults["mem"] = f"{PPG_MEMORY_GB}G"

    kept = {name: value for name, value in defaults.items() if RIVALS[name].isdisjoint(own)}
    return {name: value for name, value in (kept | own).items() if value}


def warning_seconds(minutes: int) -> int:
    """How long before a job's time is up Slurm warns it."""
    return min(LONGEST_WARNING_SECONDS, int(WARNING_SHARE * 60 * minutes))


def ignore_warning() -> None:
    """Slurm's warning reaches every process of the job. The script must wait for the signal from checkpoint()."""
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)


def has_stalled(reached: tuple[int, ...]) -> bool:
    """As when an iteration takes longer than the warning, in a job that is too short for a regular checkpoint."""
    earlier = reached[:-MOST_STALLS]
    return bool(earlier) and max(reached) == max(earlier)


class Task:
    """What a node runs: the job's command, as a child process."""

    def __init__(self, job: Job, patience: float, reached: tuple[int, ...] = ()) -> None:
        self.job = job
        self.patience = patience
        self.reached = reached  # the step that each earlier attempt had logged at its end
        self.process: subprocess.Popen | None = None

    def __call__(self) -> int:
        cores = min(usable_cores(), int(os.environ.get("SLURM_CPUS_ON_NODE") or sys.maxsize))
        self.process = self.job.start(thread_variables(cores), preexec_fn=ignore_warning)
        while self.process.poll() is None:  # not wait(): checkpoint() runs in a signal handler and needs its lock
            time.sleep(0.5)

        if self.process.returncode in (128 + signal.SIGTERM, -signal.SIGTERM):
            sys.exit(1)  # preempted or cancelled: leave no result, as Slurm may run this task again
        return self.process.returncode

    def checkpoint(self) -> submitit.helpers.DelayedSubmission | None:
        """Called by submitit at Slurm's warning. A script that outlasts our patience keeps its last checkpoint."""
        if self.process:
            self.process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(timeout=self.patience)
            self.process.kill()

        reached = (*self.reached, self.job.logged_steps())
        if self.job.steps and has_stalled(reached):
            print("error: the run gets no further within a job's time. Raise --sbatch time.", file=sys.stderr)
            return None
        return submitit.helpers.DelayedSubmission(Task(self.job, self.patience, reached))


@contextlib.contextmanager
def outside_any_job() -> Iterator[None]:
    """Within srun or sbatch, the variables that describe that job would pass to ours, and clash with them."""
    names = [name for name in os.environ if name.startswith(("SLURM_", "SLURMD_", "SRUN_", "SUBMITIT_"))]
    hidden = {name: os.environ.pop(name) for name in names if name not in CLUSTER_VARIABLES}
    try:
        yield
    finally:
        os.environ.update(hidden)


def submit(jobs: list[Job], workers: int | None, options: dict[str, str], folder: Path) -> list[submitit.Job]:
    require(shutil.which("sbatch"), "--slurm needs Slurm's sbatch, which is not on the PATH")
    parameters = {name.replace("-", "_"): value for name, value in options.items()}
    minutes = int(parameters.pop("time"))
    warning = warning_seconds(minutes)
    srun_args = []
    if "cpus-per-task" in options:  # in Slurm 22.05 to 23.02, srun does not take this from the job
        srun_args.append(f"--cpus-per-task={options['cpus-per-task']}")

    executor = submitit.SlurmExecutor(folder, max_num_timeout=1000)
    executor.update_parameters(
        time=minutes,
        signal_delay_s=warning,
        array_parallelism=workers or len(jobs),
        srun_args=srun_args,
        additional_parameters={"job_name": "baselines", "requeue": True, **parameters},
    )
    try:
        with outside_any_job():
            return executor.submit_array([Task(job, PATIENCE_SHARE * warning) for job in jobs])
    except submitit.core.utils.FailedJobError as error:
        raise RunError(f"Slurm refused the jobs (change their options with --sbatch): {error}") from None


def is_queued(array_id: str) -> bool:
    """Asks squeue, since submitit's own status needs the accounting database. No answer counts as still queued."""
    command = ["squeue", "--noheader", "--user", getpass.getuser(), "--format", "%F"]
    answer = subprocess.run(command, capture_output=True, text=True)
    return answer.returncode != 0 or array_id in answer.stdout.split()


def wait_for(array_id: str, jobs: list[Job]) -> None:
    try:
        with progress_bar(jobs) as bar:
            while is_queued(array_id):
                time.sleep(POLL_SECONDS)
                bar.update(sum(job.share_done() for job in jobs) - bar.n)
    except KeyboardInterrupt:
        print(f"The jobs go on. `scancel {array_id}` stops them.", file=sys.stderr)
        raise SystemExit(128 + signal.SIGINT) from None


def succeeded(handle: submitit.Job) -> bool:
    result = handle.paths.result_pickle
    return result.exists() and submitit.core.utils.pickle_load(result) == ("success", 0)


def log_failure(job: Job, handle: submitit.Job) -> None:
    """Slurm's errors go to the job's log too, since the script may never have started."""
    errors = handle.paths.stderr
    job.run_dir.mkdir(parents=True, exist_ok=True)
    with open(job.log, "ab") as log:
        log.write(f"Slurm job {handle.job_id} failed.\n".encode())
        log.write(errors.read_bytes() if errors.exists() else b"It left no output.\n")


def run_on_slurm(jobs: list[Job], workers: int | None, options: dict[str, str], folder: Path) -> list[Job]:
    """Returns the jobs that failed. `options` are sbatch's, with `time` in minutes, and `folder` is for its logs."""
    handles = submit(jobs, workers, options, folder)
    array_id = handles[0].job_id.partition("_")[0]
    print(f"Submitted Slurm job {array_id}. Slurm's own logs are in {folder}", flush=True)
    wait_for(array_id, jobs)

    failed = []
    for job, handle in zip(jobs, handles):
        if not succeeded(handle):
            log_failure(job, handle)
            failed.append(job)
    return failed
