"""Read-only views of a server: the audit log, costs and metrics."""
