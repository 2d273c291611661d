"""The client of GitLab."""
