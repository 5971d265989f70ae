"""Run jobs as one Slurm array. A job that is preempted or out of time is queued again, and its script resumes."""

import getpass
import os
import shutil
import signal
import subprocess
import sys
import time

import submitit

from benchmark.sweeps.jobs import Job, progress_bar

POLL_SECONDS = 10


class Task:
    """What a node runs: the job's command, as a child process."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.process: subprocess.Popen | None = None

    def __call__(self) -> int:
        # Slurm's warning (SIGUSR2) reaches every process of the job, and would kill the script before it saves.
        self.process = self.job.start(
            {"OMP_NUM_THREADS": os.environ.get("SLURM_CPUS_PER_TASK", "1")},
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
            self.process.wait(timeout=60)
        return submitit.helpers.DelayedSubmission(Task(self.job))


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
    executor = submitit.SlurmExecutor(folder, max_num_timeout=1000)
    executor.update_parameters(
        time=int(minutes),
        signal_delay_s=min(90, 15 * int(minutes)),
        array_parallelism=workers or len(jobs),
        additional_parameters={"job_name": "baselines", "requeue": True, **options},
    )
    try:
        submitted = executor.submit_array([Task(job) for job in jobs])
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
    return [job for job, handle in zip(jobs, submitted) if not succeeded(handle)]


def succeeded(handle: submitit.Job) -> bool:
    result = handle.paths.result_pickle
    return result.exists() and submitit.core.utils.pickle_load(result) == ("success", 0)
