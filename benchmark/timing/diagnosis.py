"""Describe this machine, and say why its GPU or compiler will not serve: python -m benchmark.timing.diagnosis"""

import importlib.util
import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import asdict
from pathlib import Path

import psutil
import torch

from benchmark.common.scripts import ROOT
from benchmark.timing.machine import Machine

OLDEST_CARD_OF_CUDA_13 = (7, 5)  # a T4
OLDEST_CARD_THAT_COMPILES = (8, 0)  # an A100


def reinstall(backend: str) -> str:
    """A fix for this very Python, in or out of a clone. All of PyTorch's libraries go, since two builds share files."""
    release = torch.__version__.partition("+")[0]
    options = f"--python {shlex.quote(sys.executable)} --reinstall --torch-backend {backend}"
    return f"install uv (pip install uv) and run: uv pip install {options} torch=={release}"


def own_backend() -> str:
    """uv's name for the build that is installed, such as cu130."""
    return "cu" + str(torch.version.cuda).replace(".", "")


def has_kernels(capability: tuple[int, int]) -> bool:
    """Machine code (sm) serves later cards of its generation, and PTX (compute) serves all later cards."""
    for kind, major, minor in re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list())):
        built_for = (int(major), int(minor))
        if built_for <= capability and (kind == "compute" or built_for[0] == capability[0]):
            return True
    return False


def gpu_problem() -> str | None:
    """None if PyTorch can use the GPU, or if there is none."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    build = torch.version.cuda
    if torch.cuda.is_available():
        return card_problem() if build else None

    listed = subprocess.getoutput("nvidia-smi -L")
    if "mismatch" in listed:
        return "The NVIDIA driver was updated while it was loaded. Restart the machine."
    if not build and "GPU 0" in listed:
        return f"This PyTorch was built without CUDA. To replace it, {reinstall('auto')}"
    if build and torch.cuda.device_count():
        problem = f"The NVIDIA driver is broken, or too old for this PyTorch's CUDA {build}"
        return f"{problem}. Update it, or {reinstall('auto')}"
    return None


def card_problem() -> str | None:
    capability = torch.cuda.get_device_capability()
    if not has_kernels(capability):
        backend = "cu126" if capability < OLDEST_CARD_OF_CUDA_13 else "auto"  # uv's auto looks only at the driver
        card = f"{torch.cuda.get_device_name()} (sm_{capability[0]}{capability[1]})"
        return f"This PyTorch has no kernels for {card}. To replace it, {reinstall(backend)}"
    try:
        torch.backends.cudnn.version()
    except RuntimeError:
        fix = f"Take any cuDNN out of LD_LIBRARY_PATH, or {reinstall(own_backend())}"
        return f"PyTorch found another build's cuDNN. {fix}"
    return None


def compile_problem() -> str | None:
    """What torch.compile lacks on this GPU, if it is one on which the scripts compile."""
    if torch.cuda.get_device_capability() < OLDEST_CARD_THAT_COMPILES:
        return None
    compiler = os.environ.get("CC", "gcc")
    otherwise = "Until then, --no-compile trains more slowly."
    if not shutil.which(compiler):
        return f"Compiling needs {compiler}. Install it, or name another C compiler in CC. {otherwise}"
    if not importlib.util.find_spec("triton"):
        return f"Compiling needs the Triton that comes with PyTorch. To get it, {reinstall(own_backend())}"
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        fix = "Install your Python's headers (on Debian, python3-dev), or use a Python from uv or conda."
        return f"Compiling needs Python.h. {fix} {otherwise}"
    return None


def cpu_name() -> str:
    """With its family and model, since a virtual machine's name may say no more than "AMD EPYC"."""
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    facts = dict(re.findall(r"(?m)^(model name|cpu family|model)\s*: (.+)$", text))
    if len(facts) < 3:
        return platform.processor() or platform.machine()
    return f"{facts['model name']} (family {facts['cpu family']}, model {facts['model']})"


def output_of(command: str) -> str:
    status, output = subprocess.getstatusoutput(command)
    return "" if status else output.strip()


def describe_machine() -> Machine:
    problem = gpu_problem()
    gpu = ""
    if not problem and torch.cuda.is_available():
        gpu = torch.cuda.get_device_name()
        problem = compile_problem()

    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    return Machine(
        gpu=gpu,
        driver=output_of("nvidia-smi --query-gpu=driver_version --format=csv,noheader --id=0"),
        cpu=cpu_name(),
        cores=len(cores),
        threads=torch.get_num_threads(),
        memory_gb=round(psutil.virtual_memory().total / 1e9),
        system=platform.platform(),
        python=platform.python_version(),
        torch=torch.__version__,
        cuda=torch.version.cuda or "",
        commit=output_of(f"git -C {shlex.quote(str(ROOT))} describe --always --dirty"),
        problem=problem or "",
    )


if __name__ == "__main__":
    print(json.dumps(asdict(describe_machine()), indent=2))
