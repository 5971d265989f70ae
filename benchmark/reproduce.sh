#!/usr/bin/env bash
# Train what is missing of the paper's comparison, then write the report. See --help and docs/benchmarks.md.
here=$(dirname -- "${BASH_SOURCE[0]}")
exec bash "$here/common/python.sh" "$here/reproduce.py" "$@"
