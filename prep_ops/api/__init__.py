"""The functions that `prep_ops` offers for changing a store. The commands print what they return. See `building.py`."""
