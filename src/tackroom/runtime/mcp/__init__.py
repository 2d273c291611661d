"""Speaking to MCP servers, through the official SDK."""

import logging

# Every failure reaches the user as an error of ours. With no handler, Python would also print the SDK's tracebacks.
for _name in ("mcp", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())
