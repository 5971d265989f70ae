#!/usr/bin/env bash
# Give the Python named a build of PyTorch that suits this machine's GPU. The default is built for CUDA 13, which needs
# driver 580 and a T4 or newer. TORCH_BUILD=cu126 asks for a build, as on a login node that has no GPU.
set -euo pipefail
python=$1
build=${TORCH_BUILD:-}
installed=$("$python" -c 'from importlib.metadata import version; print(version("torch"))' 2>/dev/null || true)

# Every GPU's value, as a whole number, least first. Old drivers have no compute_cap.
query() { nvidia-smi --query-gpu="$1" --format=csv,noheader 2>/dev/null | sed -nE "s/$2/\\1\\2/p" | sort -n || true; }
driver=$(query driver_version '^([0-9]+)()\..*' | head -n 1)
capabilities=$(query compute_cap '^([0-9]+)\.([0-9])$')
oldest=$(head -n 1 <<<"$capabilities") newest=$(tail -n 1 <<<"$capabilities")

if [ -z "$build" ] && [ -n "$driver" ]; then
  : "${oldest:=75}" "${newest:=75}"
  if ((driver < 525 || oldest < 50 || (newest >= 100 && (driver < 570 || oldest < 75)))); then
    echo "warning: no build of this PyTorch suits driver $driver with these GPUs. It needs sm_50 or newer and driver" \
      "525, or 570 from sm_100 on." >&2
  elif ((driver < 580 && newest >= 100)); then
    build=cu129
  elif ((driver < 580 || oldest < 75)); then
    build=cu126
  elif [[ $installed == *+cpu || ($installed == *+cu126 && $newest -ge 100) ]]; then
    build=cu130
  fi
fi
if [ -n "$build" ] && [[ $installed != *"+$build" ]]; then
  echo "Installing PyTorch's $build build" >&2
  "$python" -m pip install --quiet uv >&2
  # Its libraries too: cuDNN for CUDA 12 and for 13 are two packages with the same files.
  "$python" -m uv pip install --python "$python" --torch-backend "$build" --reinstall -c constraints.txt torch >&2
fi
