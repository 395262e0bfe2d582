"""Finding copies: among a corpus's own pictures, and between them and a benchmark's."""
