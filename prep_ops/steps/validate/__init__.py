"""The validate step: check the outputs, reconcile the counts and apply the gates."""
