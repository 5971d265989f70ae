"""What a run folder holds: its format, and the code that trained it."""
