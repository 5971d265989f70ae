#!/usr/bin/env bash
# Train what is missing of a sweep, then write the report. See --help and docs/benchmark.md.
here=$(dirname -- "${BASH_SOURCE[0]}")
exec bash "$here/common/python.sh" "$here/reproduce.py" "$@"
