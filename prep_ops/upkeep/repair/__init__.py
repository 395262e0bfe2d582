"""Finding all of a corpus's damage, and mending it without losing a sound image."""
