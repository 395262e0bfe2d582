"""Internal. Releases: their manifests, the pointer to the latest, and reading what they hold."""
