"""The control plane: people, roles, projects, scheduling, triggers and the audit log.

Each function that takes a `Caller` decides for itself whether they may, so no front end has to.
"""
