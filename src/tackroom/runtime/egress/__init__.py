"""The proxy behind a sandbox's door, and the secrets that only it holds."""
