"""Internal. The corpus spec as validated data."""
