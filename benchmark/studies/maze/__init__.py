"""The maze study."""
