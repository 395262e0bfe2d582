"""Doing one long step as rounds of shares, which many workers can take. Start with `rounds.py`."""
