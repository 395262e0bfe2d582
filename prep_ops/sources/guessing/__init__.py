"""What `init` makes of an input. Each guess ends as plain keys of a spec, which a build then follows."""
