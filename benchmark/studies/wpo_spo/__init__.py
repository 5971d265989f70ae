"""The studies of wpo_spo.py."""
