"""benchmark/reproduce.sh, its runner and the learning check."""

import os
import shlex
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT, add_run, dual, ppo, read_rows

from benchmark import learning, reproduce
from benchmark.sweeps.jobs import Job
from benchmark.sweeps.methods import parse_method
from benchmark.sweeps.presets import PRESETS
from benchmark.sweeps.runner import run_jobs, worker_environments

RUNS = {"paper": 72, "quick": 18, "cpu": 9, "smoke": 6, "ablation": 54, "frontier": 96, "easy": 144, "verify": 2}
RUNS |= {"maze": 77, "maze-demo": 10, "evidence": 30}


def reproduce_sh(folder, *flags):
    flags = ("--preset", "smoke", "--seeds", "1", "--out", "my results", *flags)
    command = ["bash", str(ROOT / "benchmark/reproduce.sh"), *flags]
    env = os.environ | {"PYTHON": sys.executable}
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


def test_the_smoke_preset_runs_from_any_folder_and_a_users_scripts_join_it(tmp_path):
    out, done = tmp_path / "my results", reproduce_sh(tmp_path)
    assert done.returncode == 0 and done.stdout.startswith("3 runs"), done.stderr
    assert "| dualadv (agent 1) | dualadv (agent 2) |" in (out / "report.md").read_text(encoding="utf-8")
    checkpoints = {path: path.stat().st_mtime_ns for path in out.glob("runs/*/checkpoint.pt")}

    shutil.copy(ppo.__file__, tmp_path / "my ppo.py")
    (tmp_path / "broken.py").write_text("raise SystemExit('out of luck')")
    done = reproduce_sh(tmp_path, "--add", "broken.py", "my ppo.py")
    log = out / "runs/starpilot__broken__1/log.txt"
    assert done.returncode == 1 and "To do: 2 runs" in done.stdout and str(log) in done.stderr
    assert "out of luck" in log.read_text()
    assert read_rows(out / "runs/starpilot__my%20ppo__1") == read_rows(out / "runs/starpilot__ppo__1")
    assert "Missing: broken on starpilot" in (out / "report.md").read_text(encoding="utf-8")
    assert len(checkpoints) == 3 and checkpoints == {path: path.stat().st_mtime_ns for path in checkpoints}


@pytest.mark.parametrize("preset", PRESETS)
def test_a_dry_run_prints_valid_commands_and_writes_nothing(tmp_path, capsys, preset):
    reproduce.main(["--preset", preset.upper(), "--out", str(tmp_path / "a b"), "--dry-run", "--", "--gamma", "0.5"])
    summary, *commands = capsys.readouterr().out.splitlines()
    count = RUNS[preset]
    assert summary.startswith(f"{count} runs") and len(set(commands)) == count and not list(tmp_path.iterdir())
    args = ppo.parse_args(shlex.split(commands[0])[2:])
    assert args.gamma == 0.5 and args.run_dir.startswith(str(tmp_path / "a b"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--preset huge", "Choose from: paper"),
        ("--games bigfsh", "bigfish, bossfight"),
        ("--methods sac", "neither a script nor one of"),
        ("--add missing.py", "there is no file"),
        ("--add ppo", "two methods have one name"),
        ("--grid alpha", "--grid takes flag=value"),
        ("--grid beta=1,2", "none of the methods has a flag --beta"),
        ("--grid alpha=1,-1", "--alpha -1.0: Input should be"),
        ("--minutes 0", "--minutes and --slices must be above 0"),
        ("--workers 0", "--workers must be 1 or more"),
        ("--sbatch time=5", "--sbatch needs --slurm"),
        ("-- --alpha 2", "ppo_procgen.py does not take these flags"),
    ],
)
def test_mistakes_are_named_before_anything_runs(tmp_path, flags, message):
    with pytest.raises(SystemExit, match=message):
        reproduce.main(["--out", str(tmp_path), "--games", "bigfish", "--seeds", "1", *flags.split()])
    assert not list(tmp_path.iterdir())


def test_the_frontier_has_impoolas_published_settings():
    args = dual.parse_args(list(parse_method(PRESETS["frontier"].methods[-1]).flags))
    assert (args.encoder, args.encoder_width, args.encoder_init, args.gamma) == ("impoola", 2, "pytorch", 0.99)
    assert (args.learning_rate, args.alpha, args.attack_coef) == (7e-4 / 2, 1, 1)


def test_every_gpu_gets_a_worker_and_its_share_of_the_cores(monkeypatch):
    assert worker_environments([], 4, 2, None) == [{"OMP_NUM_THREADS": "1"}] * 2  # as conftest.py sets it
    monkeypatch.delenv("OMP_NUM_THREADS")
    expected = [{"OMP_NUM_THREADS": "8", "CUDA_VISIBLE_DEVICES": name} for name in "37"]
    assert worker_environments(["3", "7"], 16, 72, None) == expected
    assert worker_environments([], 4, 2, None) == [{"OMP_NUM_THREADS": "2"}] * 2


def test_a_job_that_is_given_up_is_stopped_and_is_no_failure(tmp_path):
    codes = {"hopeless": "import time; time.sleep(600)", "failing": "1 / 0", "fine": "pass"}
    jobs = [Job(name, [sys.executable, "-c", code], tmp_path / name) for name, code in codes.items()]
    assert run_jobs(jobs, workers=1, give_up=lambda job: job.name == "hopeless") == [jobs[1]]
    assert jobs[2].log.exists()


@pytest.mark.parametrize(
    ("finals", "options", "verdict"),
    [
        ([[9], [4], [0]], {}, "passes"),
        ([[9], [3.9], [0]], {}, "below the goal"),
        ([[3.5, 3.6]], {}, "passes"),
        ([[9, 3.4]], {}, "below the goal"),
        ([[9]], {"total_timesteps": 10 * 64 * 256 + 999}, "passes"),
        ([[9]], {"total_timesteps": 11 * 64 * 256}, "unfinished"),
    ],
)
def test_the_learning_checks_verdict(tmp_path, finals, options, verdict):
    runs = [learning.read_run(add_run(tmp_path, level=level, **options), "") for level in finals]
    assert learning.judge(runs)[-1] == verdict and learning.judge([*runs, None])[-1] == "unfinished"
    runs[0].collapse = "a sign"
    assert learning.judge(runs)[-1] == "collapses"
