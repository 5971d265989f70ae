"""Planning many training runs and training them, here or on Slurm. sweep.py is the path that every command takes."""
