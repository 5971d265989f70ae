#!/usr/bin/env bash
# Train what is missing of the paper's comparison, then write the report. See --help and docs/reproduce.md.
exec bash "$(dirname -- "${BASH_SOURCE[0]}")/python.sh" -m benchmark.reproduce "$@"
