"""The first minute on a user's GPU, with the driver, the card and the compiler mocked."""

import functools
import os
import re
import subprocess
import time
from unittest import mock

import pandas as pd
import pytest
import torch
from helpers import ROOT, command_line, executable, forked, ppo, train

from benchmark import gpu_check
from benchmark.timing import diagnosis
from benchmark.timing.children import in_children

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]


def mock_gpu(monkeypatch, usable=True, capability=(9, 0), build="13.0", count=1):
    monkeypatch.setattr(torch.version, "cuda", build)
    answers = {"is_available": usable, "device_count": count, "get_device_capability": capability}
    answers |= {"get_arch_list": CUDA_13, "get_device_name": "Card"}
    for name, answer in (answers).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)


@pytest.mark.parametrize(
    ("gpu", "message"),
    [
        (dict(usable=False), "too old for this PyTorch's CUDA 13.0"),
        (dict(capability=(7, 0)), "no kernels for Card (sm_70)"),
        (dict(usable=False, build=None, count=0), "built without CUDA"),
    ],
)
def test_gpu_check_names_why_a_gpu_cannot_be_used(gpu, message, monkeypatch, listed_gpu):
    mock_gpu(monkeypatch, **gpu)
    assert message in diagnosis.gpu_problem() and "make setup" in diagnosis.gpu_problem()


@pytest.fixture
def listed_gpu(monkeypatch, tmp_path):
    executable(tmp_path / "nvidia-smi", "echo 'GPU 0: Card'")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a PyTorch that cannot use the GPU")
def test_a_gpu_that_cannot_be_used_stops_a_run_unless_given_no_cuda(any_script, listed_gpu, tmp_path):
    with pytest.raises(any_script.RunError, match="the GPU cannot be used: .*(CUDA|NVIDIA).*--no-cuda"):
        train(any_script, tmp_path / "run", "--cuda")
    assert not (tmp_path / "run").exists() and train(any_script, tmp_path / "run", "--no-cuda")


@pytest.mark.parametrize(
    "gpu", [{"capability": c} for c in ((7, 5), (8, 9), (13, 0))] + [{"usable": False, "count": 0}]
)
def test_a_gpu_that_works_and_no_gpu_are_no_problem(gpu, monkeypatch):
    mock_gpu(monkeypatch, **gpu)
    assert diagnosis.gpu_problem() is None


@pytest.mark.parametrize(("capability", "tuned"), [((7, 0), False), ((7, 5), False), ((8, 0), True), ((12, 0), True)])
def test_only_a_card_that_triton_supports_compiles_and_fp32_is_not_tf32(capability, tuned, monkeypatch):
    mock_gpu(monkeypatch, capability=capability)
    monkeypatch.setattr(ppo, "choose_device", lambda cuda: torch.device("cuda"))
    torch.backends.cudnn.allow_tf32 = True
    ppo.prepare(args := ppo.Args())
    assert args.compile is args.bf16 is tuned and not torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize("missing", [None, "Triton", "Python.h", "gcc", "A100"])
def test_gpu_check_names_what_compiling_lacks(missing, monkeypatch, tmp_path):
    mock_gpu(monkeypatch, capability=(7, 5) if missing == "A100" else (9, 0))
    (tmp_path / ("other.h" if missing == "Python.h" else "Python.h")).touch()
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setattr(diagnosis.sysconfig, "get_path", lambda _: tmp_path)
    monkeypatch.setattr(diagnosis.shutil, "which", lambda name: name != missing)
    monkeypatch.setattr(diagnosis.importlib.util, "find_spec", lambda _: missing != "Triton")
    assert missing in diagnosis.compile_problem(cuda=True) if missing else diagnosis.compile_problem(cuda=True) is None


def test_a_compiler_that_fails_is_named_in_a_line(tmp_path):
    def break_compiler():
        torch.compile = functools.partial(torch.compile, backend=lambda *_: open("no gcc"))

    status, output = forked(ppo, command_line(ppo, tmp_path, "--compile"), break_compiler)
    assert status == 1 and "Traceback" not in output and re.search("compiling failed: .*no gcc.*--no-compile", output)


def test_on_a_gpu_procgen_gets_the_cores_that_the_process_may_use(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))
    monkeypatch.setattr(ppo, "ProcgenGym3Env", made := mock.Mock(wraps=ppo.ProcgenGym3Env))
    ppo.make_games(ppo.Args(), (2, 0, 0, 0))
    assert torch.get_num_threads() == 1 and made.call_args_list[0].kwargs["num_threads"] == 8


@pytest.mark.parametrize(
    ("gpus", "installed", "asked", "expected"),
    [
        ("580.65.06, 9.0", "2.13.0", "", ""),
        ("535.104.05, 8.0", "2.13.0", "", "cu126"),
        ("580.65.06, 8.0\n580.65.06, 7.0", "", "", "cu126"),
        ("535.104.05, 8.0", "2.13.0+cu126", "", ""),
        ("470.82.01, 8.0", "2.13.0", "", "warning"),
        ("560.35.03, 12.0", "2.13.0", "", "warning"),
        ("570.86.10, 12.0", "2.13.0", "", "cu129"),
        ("580.65.06, 9.0", "2.13.0+cpu", "", "cu130"),
        ("580.65.06, 10.0", "2.13.0+cu126", "", "cu130"),
        ("580.65.06, 9.0", "2.13.0+cu126", "", ""),
        (None, "2.13.0", "", ""),
        (None, "2.13.0", "cu126", "cu126"),
    ],
)
def test_make_installs_the_build_that_suits_the_driver(tmp_path, gpus, installed, asked, expected):
    column = "case $1 in *compute_cap*) n=2;; *) n=1;; esac"
    old = "[ $n = 2 ] && { echo 'Field \"compute_cap\" is not a valid field to query.'; exit 2; }" * (
        "470" in str(gpus)
    )
    answer = f"{column}\n{old}\necho '{gpus}' | tr -d ' ' | cut -d, -f$n"
    executable(tmp_path / "nvidia-smi", answer if gpus else "exit 9")
    python = executable(tmp_path / "my python", f'[ "$1" = -c ] && echo "{installed}" || echo "ran: $*"')
    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "TORCH_BUILD": asked}
    done = subprocess.run(["bash", "install/pytorch.sh", python], cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0 and (f"--torch-backend {expected} " in done.stderr) == expected.startswith("cu")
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
            "solve": 0.01,
            "update": 0.29,
            "memory": 2e9,
        }
        return gpu_check.Timing(sizes, pd.DataFrame(seconds), 3)

    monkeypatch.setattr(gpu_check, "run_tests", lambda log, cuda: 1)
    monkeypatch.setattr(gpu_check.patches, "difference", lambda name: 0.03)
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
    assert (
        "| yes |\n| ppo_dualadv: gradient, from eager fp32's | 0.5000 | 0.15 | NO |" in page
        and "+lanes: log, from the script's own | 0.0300 | 0.02 | NO |" in page
        and "| Dual-agent | 64 (64 to 64) | – | 1.00 | 10.0 / 10.0 / 1.0 / 29.0 |" in page
    )
    assert r"| DAAC | FAILED: no kernel \| image" in page and "| CleanRL 1.2.0 | FAILED: division by zero" in page
