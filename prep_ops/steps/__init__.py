"""Internal. The steps of a build, a folder each. `stages.py` lists those that work on one part at a time."""
