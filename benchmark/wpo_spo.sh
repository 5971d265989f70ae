#!/usr/bin/env bash
# Train what is missing of the WPO/SPO studies, then write their report. See --help and docs/wpo_spo_results.md.
exec bash "$(dirname -- "${BASH_SOURCE[0]}")/python.sh" -m benchmark.wpo_spo_studies "$@"
