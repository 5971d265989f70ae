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

import submitit

from benchmark.sweeps.jobs import Job, progress_bar, usable_cores

POLL_SECONDS = 10
CLUSTER_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")  # these say how to reach it
RIVALS = {  # sbatch options that cannot stand beside one of our defaults
    "gres": {"gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket"},
    "cpus-per-task": {"cpus-per-gpu"},
    "mem": {"mem-per-cpu", "mem-per-gpu"},
}


def sbatch_options(given: tuple[str, ...], needs_gpu: bool) -> dict[str, str]:
    defaults = {"gres": "gpu:1", "cpus-per-task": "8", "mem": "16G"} if needs_gpu else {"cpus-per-task": "1"}
    if wrong := [option for option in given if "=" not in option]:
        sys.exit(f"error: --sbatch takes name=value, not {wrong[0]!r}")
    own = {name.lstrip("-").replace("_", "-"): value for name, value in (option.split("=", 1) for option in given)}
    return {name: value for name, value in defaults.items() if not RIVALS[name] & own.keys()} | own


class Task:
    """What a node runs: the job's command, as a child process."""

    def __init__(self, job: Job, patience: float = 60) -> None:
        self.job, self.patience = job, patience
        self.process: subprocess.Popen | None = None

    def __call__(self) -> int:
        cores = min(usable_cores(), int(os.environ.get("SLURM_CPUS_ON_NODE") or sys.maxsize))
        # Slurm's warning (SIGUSR2) reaches every process of the job. The script must wait for checkpoint()'s signal.
        self.process = self.job.start(
            {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS") or str(cores)},
            preexec_fn=lambda: signal.signal(signal.SIGUSR2, signal.SIG_IGN),
        )
        while self.process.poll() is None:  # not wait(): checkpoint() runs in a signal handler and needs its lock
            time.sleep(0.5)
        if self.process.returncode in (128 + signal.SIGTERM, -signal.SIGTERM):
            sys.exit(1)  # preempted or cancelled: leave no result, as Slurm may run this task again
        return self.process.returncode

    def checkpoint(self) -> submitit.helpers.DelayedSubmission:
        """Called by submitit at Slurm's warning."""
        if self.process:
            self.process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(timeout=self.patience)
            self.process.kill()  # it saves first, so only an upload is cut short
        return submitit.helpers.DelayedSubmission(Task(self.job, self.patience))


def add_to_log(job: Job, text: bytes) -> None:
    job.run_dir.mkdir(parents=True, exist_ok=True)
    with open(job.log, "ab") as log:
        log.write(text)


@contextlib.contextmanager
def outside_any_job() -> Iterator[None]:
    """Within srun or sbatch, the variables that describe that job would pass to ours, and clash with them."""
    names = [name for name in os.environ if name.startswith(("SLURM_", "SLURMD_", "SRUN_", "SUBMITIT_"))]
    hidden = {name: os.environ.pop(name) for name in names if name not in CLUSTER_VARIABLES}
    try:
        yield
    finally:
        os.environ.update(hidden)


def is_queued(array_id: str) -> bool:
    """Asks squeue, since submitit's own status needs the accounting database. No answer counts as still queued."""
    command = ["squeue", "--noheader", "--user", getpass.getuser(), "--format", "%F"]
    answer = subprocess.run(command, capture_output=True, text=True)
    return answer.returncode != 0 or array_id in answer.stdout.split()


def run_on_slurm(jobs: list[Job], workers: int | None, options: dict[str, str]) -> list[Job]:
    """Returns the jobs that failed. `options` are sbatch's long options, with `time` in minutes."""
    if not shutil.which("sbatch"):
        sys.exit("error: --slurm needs Slurm's sbatch, which is not on the PATH")
    options = {name.replace("-", "_"): value for name, value in options.items() if value}
    minutes = options.pop("time", "720")
    if not minutes.isdecimal() or int(minutes) < 2:
        sys.exit(f"error: --sbatch time takes a number of minutes, 2 or more, not {minutes!r}")
    folder = jobs[0].run_dir.parent / "slurm"
    warning = min(90, 15 * int(minutes))  # seconds before the time is up
    executor = submitit.SlurmExecutor(folder, max_num_timeout=1000)
    executor.update_parameters(
        time=int(minutes),
        signal_delay_s=warning,
        array_parallelism=workers or len(jobs),
        # In Slurm 22.05 to 23.02, srun does not take this from the job.
        srun_args=[f"--cpus-per-task={options['cpus_per_task']}"] if "cpus_per_task" in options else [],
        additional_parameters={"job_name": "baselines", "requeue": True, **options},
    )
    try:
        with outside_any_job():
            submitted = executor.submit_array([Task(job, warning / 2) for job in jobs])
    except submitit.core.utils.FailedJobError as error:
        sys.exit(f"error: Slurm refused the jobs (change their options with --sbatch): {error}")
    array_id = submitted[0].job_id.partition("_")[0]
    print(f"Submitted Slurm job {array_id}. Slurm's own logs are in {folder}", flush=True)
    try:
        with progress_bar(jobs) as bar:
            while is_queued(array_id):
                time.sleep(POLL_SECONDS)
                bar.update(sum(job.share_done() for job in jobs) - bar.n)
    except KeyboardInterrupt:
        print(f"The jobs go on. `scancel {array_id}` stops them.", file=sys.stderr)
        raise SystemExit(130) from None
    failed = [(job, handle) for job, handle in zip(jobs, submitted) if not succeeded(handle)]
    for job, handle in failed:  # the script may never have started
        errors = handle.paths.stderr.read_bytes() if handle.paths.stderr.exists() else b"It left no output.\n"
        add_to_log(job, f"Slurm job {handle.job_id} failed.\n".encode() + errors)
    return [job for job, _ in failed]


def succeeded(handle: submitit.Job) -> bool:
    result = handle.paths.result_pickle
    return result.exists() and submitit.core.utils.pickle_load(result) == ("success", 0)
