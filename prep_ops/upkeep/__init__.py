"""Internal. Looking after releases: rollback, takedown, clean-up, repair and copying. None of it reads a spec."""
