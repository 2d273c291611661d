"""Gitea, and Forgejo, which has its API."""
