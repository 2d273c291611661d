"""The things that a driver can do: the only call pipeline, the only metered model request, and judging a result."""
