"""Finding the copies in a corpus, from the column of views. Start with `pairs.py`."""
