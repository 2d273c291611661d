"""MCP connectors: their rights, their servers, the pins of their tools, and what a person does with them."""
