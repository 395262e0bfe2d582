"""The select step: every decision that spans parts. It writes the index."""
