"""Planning and running many training commands, here or on Slurm."""
