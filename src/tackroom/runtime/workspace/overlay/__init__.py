"""Workspaces for large projects: a shared, read-only checkout, and a copy-on-write layer for each sandbox."""
