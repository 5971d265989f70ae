"""Sweeps, reports, evaluation and timing: what a training run does not need."""
