"""The publish step: write the manifest, then move `latest`."""
