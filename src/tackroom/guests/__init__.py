"""Guests: third-party agents that pick the steps. They run in the sandbox, and reach tackroom by ACP, HTTP and MCP."""
