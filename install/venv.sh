#!/usr/bin/env bash
# Create .venv, unless it works already, with the Python given or else the first one that Procgen has a wheel for.
set -euo pipefail

supported() { "$1" -c 'import sys; sys.exit(not (3, 10) <= sys.version_info < (3, 13))' 2>/dev/null; }

if supported .venv/bin/python && .venv/bin/python -m pip --version >/dev/null 2>&1; then
  exit 0
fi
candidates=(python3 python3.12 python3.11 python3.10 python)
if [ -n "${1:-}" ]; then
  candidates=("$1")
fi
for python in "${candidates[@]}"; do
  if supported "$python"; then
    exec "$python" -m venv .venv
  fi
done
echo "error: Procgen needs Python 3.10 to 3.12, and none of these is one: ${candidates[*]}." >&2
echo "Install one (for example: uv python install 3.12), then add PYTHON=/path/to/it to the make command." >&2
exit 1
