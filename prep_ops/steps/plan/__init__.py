"""The plan step: read the source, and decide what must be fetched."""
