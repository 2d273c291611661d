"""The runtime: sandboxes, git workspaces and snapshots, the egress proxy, MCP transports, and taking a change in."""
