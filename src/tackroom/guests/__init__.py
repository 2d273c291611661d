"""A third party's harness picks the steps. It runs in the sandbox, and reaches tackroom by ACP, HTTP and MCP."""
