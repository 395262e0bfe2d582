"""Internal. Answers to everyday questions about a store, for the commands and the browser. Nothing here writes."""
