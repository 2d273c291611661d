"""Projects: their registry, the server's clones of them, their manifests and their secrets."""
