"""Timing training processes, ours and CleanRL's."""
