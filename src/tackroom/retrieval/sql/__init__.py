"""The engine of the `sql` tool."""
