"""The download step: fetch each of a part's images once, into a pack."""
