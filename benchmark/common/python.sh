#!/usr/bin/env bash
# Run Python with this project importable, from any folder. Uses $PYTHON if it is set, else .venv, made if need be.
set -euo pipefail
root=$(cd -- "$(dirname -- "${BASH_SOURCE[0]}")/../.." && pwd)
if [ -z "${PYTHON:-}" ]; then
  make --silent --no-print-directory -C "$root" setup >&2
  PYTHON=$root/.venv/bin/python
fi
PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH} exec "$PYTHON" "$@"
