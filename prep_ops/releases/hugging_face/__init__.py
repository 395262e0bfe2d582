"""A release as `datasets` objects."""
