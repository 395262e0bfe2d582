"""The twelve subsets of the Public Multimodal Dataset, each read from its raw upstream files."""
