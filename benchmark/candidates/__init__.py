"""Faster paths that have never run on a GPU. `make gpu-check` compares them with the scripts' own."""
