"""install/pytorch.sh chooses a build of PyTorch, with stand-ins for nvidia-smi and Python."""

import os
import subprocess

import pytest
from helpers import ROOT, executable


def install_pytorch(folder, gpus, installed, asked=""):
    """What it says, where nvidia-smi lists (driver, capability) and Python only echoes."""
    lines = ["case $1 in *compute_cap*) column=2;; *) column=1;; esac"]
    if gpus is None:
        lines.append("exit 9")
    elif gpus.startswith("470"):
        lines.append("""[ $column = 2 ] && { echo 'Field "compute_cap" is not a valid field to query.'; exit 2; }""")
    lines.append(f"echo '{gpus}' | tr -d ' ' | cut -d, -f$column")
    executable(folder / "nvidia-smi", "\n".join(lines))

    python = executable(folder / "my python", f'[ "$1" = -c ] && echo "{installed}" || echo "ran: $*"')
    env = os.environ | {"TORCH_BUILD": asked, "PATH": f"{folder}:{os.environ['PATH']}"}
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
    ],
)
def test_the_build_that_suits_is_installed_with_all_its_libraries(tmp_path, gpus, installed, asked, build):
    assert f"--torch-backend {build} --reinstall" in install_pytorch(tmp_path, gpus, installed, asked)


@pytest.mark.parametrize(
    ("gpus", "installed"), [("580.65.06, 9.0", "2.13.0"), ("535.104.05, 8.0", "2.13.0+cu126"), (None, "2.13.0")]
)
def test_a_build_that_works_is_left(tmp_path, gpus, installed):
    assert install_pytorch(tmp_path, gpus, installed) == ""


@pytest.mark.parametrize("gpus", ["470.82.01, 8.0", "560.35.03, 12.0"])
def test_it_only_warns_where_no_build_suits(tmp_path, gpus):
    [line] = install_pytorch(tmp_path, gpus, "2.13.0").splitlines()
    assert line.startswith("warning: no build")
