"""Planning a sweep, and Slurm with its commands mocked."""

import os
import re
import shlex
import signal
import subprocess
import sys

import pytest
from helpers import daac, dual, executable

from benchmark import reproduce
from benchmark.sweeps import slurm
from benchmark.sweeps.jobs import Job


@pytest.fixture
def dry_run(tmp_path, capsys):
    """The flags of each command, and the warnings."""

    def run(text):
        reproduce.main(["--out", str(tmp_path), "--dry-run", "--seeds", "1", *shlex.split(text)])
        output = capsys.readouterr()
        return [shlex.split(line)[2:] for line in output.out.splitlines()[1:]], output.err

    return run


def test_daac_gets_its_authors_settings_on_the_easy_protocol_alone(dry_run):
    def settings(text):
        runs = map(daac.parse_args, dry_run(text)[0])
        return {args.env_id: (args.value_epochs, args.value_freq, args.adv_coef) for args in runs}

    easy = settings("--preset easy --methods daac")
    assert len(easy) == 16 and (easy["plunder"], easy["bigfish"], easy["maze"]) == (
        (1, 8, 0.3),
        (9, 32, 0.05),
        (9, 1, 0.25),
    )
    paper = settings("--preset paper --methods daac --games ALL")
    assert len(paper) == 16 and set(paper.values()) == {(9, 1, 0.25)}
    own = settings("--preset easy --methods 'mine=daac --value-freq 2' --games procgen:procgen-plunder-v0")
    assert own == {"plunder": (1, 2, 0.3)}


def test_a_named_method_takes_flags_and_a_grid_multiplies_those_that_have_its_flag(dry_run):
    commands, warnings = dry_run(
        "--games maze --methods ppo 'a3=DualAdv --alpha=3' --grid attack_coef=0,0.1 anneal-lr=true"
    )
    assert [
        (args.exp_name, args.alpha, args.attack_coef, args.anneal_lr) for args in map(dual.parse_args, commands)
    ] == [
        ("ppo anneal-lr=true", 1, 1, True),
        ("a3 attack-coef=0 anneal-lr=true", 3, 0, True),
        ("a3 attack-coef=0.1 anneal-lr=true", 3, 0.1, True),
    ]
    assert "warning" not in warnings


def test_flags_that_make_two_methods_the_same_get_a_warning(dry_run):
    methods = "--methods 'lo=ppo_procgen.py --learning-rate 1e-4' 'hi=ppo --learning-rate 1e-3' daac"
    warnings = dry_run(f"--games maze heist {methods} -- --learning-rate 5e-4")[1]
    assert re.findall(r"warning: (.*) are the same method: .*--learning-rate 5e-4", warnings) == ["lo and hi"]


@pytest.mark.parametrize("out", ["", "s3://bucket/run"])
def test_an_out_that_is_no_local_folder_is_refused(out, capsys):
    with pytest.raises(SystemExit):
        reproduce.main(["--out", out, "--dry-run"])
    assert "not a local folder" in " ".join(capsys.readouterr().err.replace("│", "").split())


@pytest.mark.parametrize(
    ("given", "gone"), [("mem_per_cpu=2G", "mem"), ("gpus-per-node=1", "gres"), ("cpus-per-gpu=4", "cpus-per-task")]
)
def test_an_sbatch_option_replaces_the_default_that_it_clashes_with(given, gone):
    options = reproduce.sbatch_options((given,), needs_gpu=True)
    assert set(options) == {"mem", "gres", "cpus-per-task", given.partition("=")[0].replace("_", "-")} - {gone}


def test_jobs_sent_from_inside_a_job_do_not_inherit_it_and_a_failure_has_a_log(tmp_path, monkeypatch):
    commands = {"sbatch": f"env > '{tmp_path}/env'; echo Submitted batch job 7", "squeue": "", "srun": "", "sacct": ""}
    for name, text in commands.items():
        executable(tmp_path / name, text)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    for name in ("SLURM_CONF", "SLURM_MEM_PER_CPU", "SLURM_CPU_BIND", "SBATCH_ACCOUNT"):
        monkeypatch.setenv(name, "x")
    [failed] = slurm.run_on_slurm([Job("never starts", ["true"], tmp_path / "runs/a")], None, {"cpus-per-task": "8"})
    assert re.search("^srun .*--cpus-per-task=8", next(tmp_path.glob("runs/slurm/*.sh")).read_text(), re.M)
    assert sorted(re.findall(r"^S(?:LURM|BATCH)_\w+", (tmp_path / "env").read_text(), re.M)) == [
        "SBATCH_ACCOUNT",
        "SLURM_CONF",
    ]
    assert "Slurm job 7" in failed.log.read_text() and os.environ["SLURM_CPU_BIND"] == "x"


def test_a_script_that_is_slow_to_exit_is_still_queued_again(tmp_path):
    code = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); print(flush=True); time.sleep(600)"
    task = slurm.Task(Job("slow", [], tmp_path), patience=0)
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as task.process:
        task.process.stdout.readline()
        assert task.checkpoint().function.job == task.job and task.process.wait() == -signal.SIGKILL


def test_a_job_gets_the_users_threads_or_else_the_cores_that_it_may_use(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))
    job = Job("threads", ["sh", "-c", "echo $OMP_NUM_THREADS"], tmp_path)
    assert slurm.Task(job)() == 0
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert slurm.Task(job)() == 0
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "3")  # on a cluster that does not bind jobs to cores
    assert slurm.Task(job)() == 0 and job.log.read_text().split() == ["1", "8", "3"]
