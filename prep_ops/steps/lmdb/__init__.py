"""The build_lmdb step: resize a part's pictures, and note where each one lies."""
