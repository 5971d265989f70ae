"""The first minute on a user's GPU, with the driver, the card and the compiler mocked."""

import os
import subprocess
import sys
import time

import pandas as pd
import pytest
import torch
from helpers import ROOT, ppo, train

from benchmark import gpu_check, reproduce
from benchmark.sweeps import runner
from benchmark.sweeps.hardware import in_children

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]


def executable(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def mock_gpu(monkeypatch, usable=True, capability=(9, 0), build="13.0", count=1):
    monkeypatch.setattr(torch.version, "cuda", build)
    answers = {"is_available": usable, "device_count": count, "get_device_capability": capability}
    answers |= {"get_arch_list": CUDA_13, "get_device_name": "Card", "is_bf16_supported": True}
    for name, answer in (answers | {"mem_get_info": (80e9, 80e9)}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)


@pytest.mark.parametrize(
    ("gpu", "message"),
    [
        (dict(usable=False), "too old for this PyTorch's CUDA 13.0"),
        (dict(capability=(7, 0)), "no kernels for Card (sm_70)"),
        (dict(usable=False, build=None, count=0), "built without CUDA"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_named_first_with_the_fix(any_script, gpu, message, monkeypatch, tmp_path, capsys):
    executable(tmp_path / "nvidia-smi", "echo 'GPU 0: Card'")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    mock_gpu(monkeypatch, **gpu)
    assert any_script.prepare(any_script.Args(num_envs=2)).type == "cpu"
    first = capsys.readouterr().out.splitlines()[0]
    assert "will use the CPU" in first and message in first and "--torch-backend" in first
    any_script.prepare(any_script.Args(num_envs=2, cuda=False))
    assert "GPU" not in capsys.readouterr().out


@pytest.mark.parametrize(
    "gpu", [{"capability": c} for c in ((7, 5), (8, 9), (13, 0))] + [{"usable": False, "count": 0}]
)
def test_a_gpu_that_works_and_no_gpu_are_no_problem(gpu, monkeypatch):
    mock_gpu(monkeypatch, **gpu)
    assert ppo.gpu_problem() is None


def test_a_gpu_preset_stops_at_such_a_gpu_unless_given_no_cuda(monkeypatch, tmp_path):
    mock_gpu(monkeypatch, usable=False)
    monkeypatch.setattr(reproduce, "describe_costs", lambda *_, **__: "")
    monkeypatch.setattr(runner, "run_locally", lambda jobs, *_: sys.exit(str(runner.local_workers(jobs, 1))))
    argv = ["--out", str(tmp_path), "--games", "bigfish", "--seeds", "1", "--methods", "ppo"]
    with pytest.raises(SystemExit, match="cannot be used: .*driver.*pass --no-cuda"):
        reproduce.main(argv)
    for more in (["--no-cuda"], ["--", "--no-cuda"]):
        with pytest.raises(SystemExit, match=r"^\[\{'OMP_NUM_THREADS': '1'\}\]$"):
            reproduce.main(argv + more)


@pytest.mark.parametrize("missing", [None, "Triton", "Python.h", "gcc", "V100"])
def test_a_default_that_cannot_compile_runs_eagerly_and_an_explicit_one_is_refused(
    missing, monkeypatch, tmp_path, capsys
):
    mock_gpu(monkeypatch, capability=(6, 0) if missing == "V100" else (9, 0))
    (tmp_path / ("other.h" if missing == "Python.h" else "Python.h")).touch()
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setattr(ppo, "gpu_problem", lambda: None)
    monkeypatch.setattr(ppo.sysconfig, "get_path", lambda _: tmp_path)
    monkeypatch.setattr(ppo.shutil, "which", lambda name: name != missing)
    monkeypatch.setattr(ppo.importlib.util, "find_spec", lambda _: missing != "Triton")
    ppo.prepare(args := ppo.Args())
    output = capsys.readouterr().out
    assert args.compile is args.cuda_graphs is (missing is None) and not args.blocked_layout
    assert "not compiled" in output and missing in output if missing else output == ""
    if missing:
        with pytest.raises(ppo.RunError, match=f"--compile needs .*{missing}"):
            train(ppo, tmp_path / "run", "--cuda --compile")


@pytest.mark.parametrize(
    ("gpus", "installed", "asked", "expected"),
    [
        ("580.65.06, 9.0", "2.13.0", "", ""),
        ("535.104.05, 8.0", "2.13.0", "", "cu126"),
        ("580.65.06, 8.0\n580.65.06, 7.0", "", "", "cu126"),
        ("535.104.05, 8.0", "2.13.0+cu126", "", ""),
        ("470.82.01, 8.0", "2.13.0", "", "warning"),
        ("570.86.10, 12.0", "2.13.0", "", "warning"),
        (None, "2.13.0", "", ""),
        (None, "2.13.0", "cu126", "cu126"),
    ],
)
def test_make_installs_the_build_that_suits_the_driver(tmp_path, gpus, installed, asked, expected):
    executable(tmp_path / "nvidia-smi", f"echo '{gpus}'" if gpus else "exit 9")
    python = executable(tmp_path / "my python", f'[ "$1" = -c ] && echo "{installed}" || echo "ran: $*"')
    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "TORCH_BUILD": asked}
    done = subprocess.run(["bash", "install/pytorch.sh", python], cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0 and ("--torch-backend cu126" in done.stderr) == (expected == "cu126")
    assert ("warning" in done.stderr) == (expected == "warning") and bool(done.stderr) == bool(expected)


def test_children_that_fail_or_outlast_their_time_are_named():
    assert [str(x) for x in in_children([(abs, -2), (int, "x"), (os._exit, 1)])] == [
        "2",
        "invalid literal for int() with base 10: 'x'",
        "the process died",
    ]
    assert str(in_children([(time.sleep, 600)], 0)[0]) == "ran out of time"


def test_the_gpu_checks_page_shows_what_failed_beside_what_was_measured(tmp_path, monkeypatch):
    def timing(script, flags, sizes, cache):
        assert "daac" not in script, "no kernel | image"
        seconds = {
            "seconds": [0.5 + 0.5 * ("dual" in script)],
            "env": 0.1,
            "rollout": 0.2,
            "update": 0.3,
            "memory": 2e9,
        }
        return gpu_check.Timing(sizes, pd.DataFrame(seconds), 3)

    monkeypatch.setattr(gpu_check, "run_tests", lambda log, cuda: 1)
    monkeypatch.setattr(gpu_check, "time_ours", timing)
    monkeypatch.setattr(gpu_check, "install_peer", lambda folder: 1 / 0)
    monkeypatch.setattr(
        gpu_check,
        "relative_error",
        lambda script, real=gpu_check.relative_error: real(script) if script.ALGORITHM == "ppo" else 0.5,
    )
    monkeypatch.setattr(ppo, "choose_device", lambda cuda: torch.device("cpu"))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    with pytest.raises(SystemExit) as stop:
        gpu_check.main(gpu_check.Args(tmp_path / "page.md"), tmp_path)
    page = (tmp_path / "page.md").read_text(encoding="utf-8")
    assert stop.value.code and "a rehearsal on the CPU" in page and "Result: FAILED" in page
    assert "| yes |\n| ppo_dualadv | 0.5000 | NO |" in page and "| Dual-agent | 64 (64 to 64) | – | 1.00 |" in page
    assert r"| DAAC | FAILED: no kernel \| image" in page and "| CleanRL 1.2.0 | FAILED: division by zero" in page
