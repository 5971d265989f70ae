"""From run folders to scores, figures, tables and verdicts."""
