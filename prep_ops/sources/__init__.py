"""Internal. One module for each upstream format. Each yields rows and nothing else."""
