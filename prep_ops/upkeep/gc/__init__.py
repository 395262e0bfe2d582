"""Clean-up: retire old releases, delete what nothing needs, and rewrite small or mostly dead parts."""
