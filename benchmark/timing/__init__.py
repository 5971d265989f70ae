"""What speed.py times our scripts beside."""
