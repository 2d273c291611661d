"""What holds across sessions on a server: people, roles, projects, scheduling, triggers and the audit.

Each function that takes a `Caller` decides for itself whether they may, so no front end has to.
"""
