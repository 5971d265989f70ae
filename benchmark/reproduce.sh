#!/usr/bin/env bash
# Train what is missing of a sweep, then write the report. See --help and docs/benchmark.md.
# It works from any folder, with $PYTHON if that is set, and otherwise with .venv, which it makes if need be.
set -euo pipefail
root=$(cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd)
if [ -z "${PYTHON:-}" ]; then
  make --silent --no-print-directory -C "$root" setup >&2
  PYTHON=$root/.venv/bin/python
fi
PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH} exec "$PYTHON" "$root/benchmark/reproduce.py" "$@"
