"""Internal. The steps of a build. The command line and the operators call the same functions."""
