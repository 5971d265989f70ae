"""Why this machine's GPU or compiler will not serve, with the fix."""

import importlib.util
import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import torch


def gpu_problem() -> str | None:
    """None if PyTorch can use the GPU, or if there is none."""
    build, fix = torch.version.cuda, "`make setup` installs a build that suits"
    if not torch.cuda.is_available():
        if build and torch.cuda.device_count():
            return f"the NVIDIA driver is broken, or too old for this PyTorch's CUDA {build}. Update it, or {fix}"
        if not build and "GPU 0" in subprocess.getoutput("nvidia-smi -L"):
            return f"this PyTorch was built without CUDA. {fix}"
    elif build:
        major, minor = torch.cuda.get_device_capability()
        kernels = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
        if not any((int(a), int(b)) <= (major, minor) and (int(a) == major or k != "sm") for k, a, b in kernels):
            return f"this PyTorch has no kernels for {torch.cuda.get_device_name()} (sm_{major}{minor}). {fix}"
    return None


def compile_problem(cuda: bool) -> str | None:
    """What torch.compile lacks on this machine, if anything."""
    compiler = os.environ.get("CC", "gcc") if cuda else os.environ.get("CXX", "g++")
    if not shutil.which(compiler):
        return f"needs {compiler}, which is not installed"
    if cuda and not importlib.util.find_spec("triton"):
        return "needs Triton, which is not installed (pip install triton)"
    if cuda and torch.cuda.get_device_capability() < (8, 0):
        return "needs an A100 or a newer GPU"
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return "needs Python.h, which is not installed (on Debian: apt-get install python3-dev)"
    if not cuda and " " in torch.__file__:  # pytorch/pytorch#191010
        return "fails on a CPU when PyTorch's path has a space"
    return None
