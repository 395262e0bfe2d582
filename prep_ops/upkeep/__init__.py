"""Internal. Looking after releases: rollback, takedown, clean-up and copying."""
