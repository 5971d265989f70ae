"""Playing a trained policy on its own tasks, measuring it, and filming it."""
