"""Taking an image out of a corpus for good."""
