"""Making, listing and undoing people's decisions, for the command and the pages. Start with `deciding.py`.

`corpus/decisions.py` stores them, and `curation/decisions.py` applies them.
"""
