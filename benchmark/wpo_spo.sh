#!/usr/bin/env bash
# Train what is missing of the WPO/SPO studies, then write their report. See --help and docs/results.md.
here=$(dirname -- "${BASH_SOURCE[0]}")
exec bash "$here/common/python.sh" "$here/wpo_spo_studies.py" "$@"
