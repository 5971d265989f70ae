"""Judging runs against marks that were fixed beforehand. Each check is the report of the preset of its name."""
