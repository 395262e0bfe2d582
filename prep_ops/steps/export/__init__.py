"""The export step: bring each destination up to a release."""
