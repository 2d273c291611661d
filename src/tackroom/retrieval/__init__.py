"""What an agent can look up: its memory, knowledge collections (RAG) and its own SQL database."""
