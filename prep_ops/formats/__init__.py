"""Internal. The stored formats, each with its writer and its reader."""
