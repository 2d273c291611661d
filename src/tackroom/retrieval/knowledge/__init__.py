"""Knowledge collections for retrieval (RAG): indexing directories of documents, and searching their chunks."""
