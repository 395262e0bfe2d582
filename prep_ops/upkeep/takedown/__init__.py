"""Taking a picture out of a corpus, and keeping it out. Start with `takedown.py`."""
