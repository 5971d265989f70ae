"""Sweeps, reports, evaluation and timing: what a training run does not need. README.md maps the folder."""
