#!/usr/bin/env bash
# Procgen's Linux wheel loads the system's libGL and glib, which servers often lack. Install them if so.
set -euo pipefail

present() { "$1" -c 'import ctypes; ctypes.CDLL("libGL.so.1"); ctypes.CDLL("libglib-2.0.so.0")' 2>/dev/null; }

if [ "$(uname)" != Linux ] || present "$1"; then
  exit 0
fi
fix='apt-get update && apt-get install -y --no-install-recommends libgl1 libglib2.0-0'
if command -v dnf >/dev/null; then
  fix='dnf install -y mesa-libGL glib2'
fi
echo "Procgen needs the system's libGL and glib. Running, as root: $fix" >&2
if [ "$(id -u)" = 0 ]; then
  sh -c "$fix" >&2 || true
else
  sudo sh -c "$fix" >&2 || true
fi
if ! present "$1"; then
  echo "error: libGL or glib is still missing. Ask an administrator to run that command, or, without root:" >&2
  echo "  conda install -c conda-forge libgl libglib && export LD_LIBRARY_PATH=\$CONDA_PREFIX/lib" >&2
  exit 1
fi
