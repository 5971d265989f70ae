"""Verdicts against thresholds that were fixed beforehand. Each check ends the preset of its name."""
