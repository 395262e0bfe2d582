"""A folder or a cloud behind one small interface. Start with `base.py`, and then `repository.py`."""
