"""Across sessions: acceptance cases, batches, and the adapter for Harbor."""
