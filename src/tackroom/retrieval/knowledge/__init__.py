"""Collections of documents: indexing folders, and finding passages."""
