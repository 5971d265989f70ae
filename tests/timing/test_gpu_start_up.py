"""Installing the right PyTorch, and naming what is wrong, with the driver, the card and the compiler mocked."""

import os
import shlex
import subprocess
import sys

import pytest
import torch
from helpers import ROOT, executable

from benchmark.timing import diagnosis, machine

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]


@pytest.fixture(autouse=True)
def tools_of_our_own(monkeypatch, tmp_path):
    executable(tmp_path / "nvidia-smi", "echo 'GPU 0: Card'")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def mock_gpu(monkeypatch, usable=True, capability=(9, 0), build="13.0", count=1, cudnn_fits=True):
    def cudnn_version():
        if not cudnn_fits:
            raise RuntimeError("cuDNN version incompatibility")

    monkeypatch.setattr(torch.version, "cuda", build)
    monkeypatch.setattr(torch.backends.cudnn, "version", cudnn_version)
    answers = {
        "is_available": usable,
        "device_count": count,
        "get_device_capability": capability,
        "get_arch_list": CUDA_13,
        "get_device_name": "Card",
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)


@pytest.mark.parametrize(
    ("gpu", "cause", "backend"),
    [
        ({"usable": False}, "too old for this PyTorch's CUDA 13.0", "auto"),
        ({"capability": (7, 0)}, "no kernels for Card (sm_70)", "cu126"),
        ({"usable": False, "build": None, "count": 0}, "built without CUDA", "auto"),
        ({"cudnn_fits": False}, "another build's cuDNN", "cu130"),
    ],
)
def test_a_gpu_that_cannot_be_used_gets_a_fix_for_this_very_python(gpu, cause, backend, monkeypatch):
    mock_gpu(monkeypatch, **gpu)
    monkeypatch.setattr(sys, "executable", "/my env/bin/python")
    monkeypatch.setattr(torch, "__version__", "2.13.0+cu130")
    problem, command = diagnosis.gpu_problem().split("run: ")

    assert cause in problem
    options = ["--python", "/my env/bin/python", "--reinstall", "--torch-backend", backend]
    assert shlex.split(command) == ["uv", "pip", "install", *options, "torch==2.13.0"]


def test_a_driver_that_was_updated_while_loaded_needs_a_restart(monkeypatch, tmp_path):
    mock_gpu(monkeypatch, usable=False, count=0)
    executable(tmp_path / "nvidia-smi", "echo 'Failed to initialize NVML: Driver/library version mismatch'")
    assert "Restart" in diagnosis.gpu_problem()


@pytest.mark.parametrize("capability", [(7, 5), (8, 9), (13, 0)])
def test_a_card_that_the_build_serves_is_no_problem(capability, monkeypatch):
    mock_gpu(monkeypatch, capability=capability)
    assert diagnosis.gpu_problem() is None


def test_no_gpu_is_no_problem(monkeypatch, tmp_path):
    mock_gpu(monkeypatch, usable=False, count=0)
    executable(tmp_path / "nvidia-smi", "exit 9")
    assert diagnosis.gpu_problem() is None


def test_a_gpu_that_the_user_has_hidden_is_no_problem(monkeypatch):
    mock_gpu(monkeypatch, usable=False, build=None, count=0)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert diagnosis.gpu_problem() is None


def mock_compiler(monkeypatch, folder, missing):
    if missing != "Python.h":
        (folder / "Python.h").touch()
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setattr(diagnosis.sysconfig, "get_path", lambda _: folder)
    monkeypatch.setattr(diagnosis.shutil, "which", lambda name: name != missing)
    monkeypatch.setattr(diagnosis.importlib.util, "find_spec", lambda _: missing != "Triton")


@pytest.mark.parametrize("missing", ["Triton", "Python.h", "gcc"])
def test_what_compiling_lacks_is_named(missing, monkeypatch, tmp_path):
    mock_gpu(monkeypatch)
    mock_compiler(monkeypatch, tmp_path, missing)
    assert missing in diagnosis.describe_machine().problem


@pytest.mark.parametrize(("capability", "missing"), [((9, 0), None), ((7, 5), "gcc")])
def test_a_whole_compiler_or_a_card_that_needs_none_is_no_problem(capability, missing, monkeypatch, tmp_path):
    mock_gpu(monkeypatch, capability=capability)
    mock_compiler(monkeypatch, tmp_path, missing)
    described = diagnosis.describe_machine()

    assert described.problem == ""
    assert described.gpu == "Card"


def test_a_driver_that_hangs_is_a_problem_and_no_hang(monkeypatch):
    monkeypatch.setattr(machine, "DIAGNOSIS_SECONDS", 0)
    assert "did not find its devices" in machine.this_machine().problem


def install_pytorch(folder, gpus, installed, asked=""):
    """What install/pytorch.sh says, where nvidia-smi lists (driver, capability) and Python only echoes."""
    lines = ["case $1 in *compute_cap*) column=2;; *) column=1;; esac"]
    if gpus is None:
        lines.append("exit 9")
    elif gpus.startswith("470"):
        lines.append("""[ $column = 2 ] && { echo 'Field "compute_cap" is not a valid field to query.'; exit 2; }""")
    lines.append(f"echo '{gpus}' | tr -d ' ' | cut -d, -f$column")
    executable(folder / "nvidia-smi", "\n".join(lines))

    python = executable(folder / "my python", f'[ "$1" = -c ] && echo "{installed}" || echo "ran: $*"')
    env = os.environ | {"TORCH_BUILD": asked}
    command = ["bash", "install/pytorch.sh", python]
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, check=True).stderr


@pytest.mark.parametrize(
    ("gpus", "installed", "asked", "build"),
    [
        ("535.104.05, 8.0", "2.13.0", "", "cu126"),
        ("580.65.06, 8.0\n580.65.06, 7.0", "", "", "cu126"),
        ("570.86.10, 12.0", "2.13.0", "", "cu129"),
        ("580.65.06, 9.0", "2.13.0+cpu", "", "cu130"),
        ("580.65.06, 10.0", "2.13.0+cu126", "", "cu130"),
        (None, "2.13.0", "cu126", "cu126"),
        (None, "2.13.0+cu126", "cu130", "cu130"),
    ],
)
def test_make_installs_the_build_that_suits_with_all_its_libraries(tmp_path, gpus, installed, asked, build):
    assert f"--torch-backend {build} --reinstall -c constraints.txt" in install_pytorch(
        tmp_path, gpus, installed, asked
    )


@pytest.mark.parametrize(
    ("gpus", "installed"),
    [
        ("580.65.06, 9.0", "2.13.0"),
        ("535.104.05, 8.0", "2.13.0+cu126"),
        ("580.65.06, 9.0", "2.13.0+cu126"),
        (None, "2.13.0"),
    ],
)
def test_make_leaves_a_build_that_works(tmp_path, gpus, installed):
    assert install_pytorch(tmp_path, gpus, installed) == ""


@pytest.mark.parametrize("gpus", ["470.82.01, 8.0", "560.35.03, 12.0"])
def test_make_only_warns_where_no_build_suits(tmp_path, gpus):
    [line] = install_pytorch(tmp_path, gpus, "2.13.0").splitlines()
    assert line.startswith("warning: no build")
