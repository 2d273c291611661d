"""Clients of GitHub, GitLab and Gitea or Forgejo, behind one interface. They know nothing of sessions."""
