"""Internal. Decode, normalise, resize and encode, in worker processes."""
