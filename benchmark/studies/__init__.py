"""The studies of the WPO and SPO slides, which study.py runs."""
