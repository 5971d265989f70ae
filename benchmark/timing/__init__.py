"""Timing a training run, ours or CleanRL's, for speed.py and gpu_check.py."""
