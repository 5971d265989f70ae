"""Sweeps, reports, evaluation and timing: what a training run does not need. README.md maps the folder."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
