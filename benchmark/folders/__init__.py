"""Run folders of every format, and which code wrote them."""
