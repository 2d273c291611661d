"""A session's private copy of a project: creating it, taking snapshots, and fresh clones for checks."""
