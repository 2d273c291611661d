"""Memory and the `sql` tool's engine, and what they share with knowledge."""
