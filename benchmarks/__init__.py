"""`make bench`: prep-ops beside its peers, and at scale. docs/performance.md has the method and the results."""
