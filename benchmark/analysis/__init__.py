"""From run folders to a report: runs.py reads them, comparison.py scores them, and page.py puts the parts in order."""
