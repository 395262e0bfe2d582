"""The columns that a spec declares under `signals` and `edits`: models, built-in measures and users' functions.

Start with `kinds.py`, which makes a `Runner` of each. `measure.py` feeds those, and stores what they give.
"""
