"""From run folders to a report: runs.py reads them, comparison.py scores them, and the rest show the scores."""
