"""Batch runs: one session for each row of a file, with an idempotency key."""
