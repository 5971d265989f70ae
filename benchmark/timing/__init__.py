"""Timing training processes, ours and CleanRL's, and checking a machine's GPU."""
