"""What several commands need: reading flags, and importing a script."""
