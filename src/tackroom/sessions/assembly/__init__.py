"""Putting a session's parts together: models, sandbox, tools, hooks and guest."""
