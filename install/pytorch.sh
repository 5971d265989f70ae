#!/usr/bin/env bash
# The default PyTorch is built for CUDA 13, which needs driver 580 and a T4 or newer. Where this machine has less, put
# the CUDA 12.6 build into the Python given. TORCH_BUILD=cu126 asks for it, as on a login node that has no GPU.
set -euo pipefail
python=$1
build=${TORCH_BUILD:-}

if [ -z "$build" ] && gpus=$(nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null); then
  while IFS=', ' read -r driver capability; do
    driver=${driver%%.*} capability=${capability/./}
    [[ $driver$capability =~ ^[0-9]+$ ]] || continue
    if ((driver < 525 || capability < 50 || (driver < 580 && capability >= 100))); then
      echo "warning: no build of this PyTorch suits driver $driver with sm_$capability. It needs sm_50 or newer, and" \
        "driver 525, or 580 from sm_100 on." >&2
    elif ((driver < 580 || capability < 75)); then
      build=cu126
    fi
  done <<<"$gpus"
fi
if [ -z "$build" ]; then
  exit 0
fi
installed=$("$python" -c 'from importlib.metadata import version; print(version("torch"))' 2>/dev/null || true)
if [[ $installed != *"+$build" ]]; then
  echo "Installing PyTorch's $build build" >&2
  "$python" -m pip install --quiet uv >&2
  "$python" -m uv pip install --python "$python" --torch-backend "$build" --reinstall-package torch \
    -c constraints.txt torch >&2
fi
