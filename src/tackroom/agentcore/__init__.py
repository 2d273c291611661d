"""Any `Agent` on AgentCore Runtime's container contract. It sends commands and renders events."""

from tackroom.agentcore.server import application, serve

__all__ = ["application", "serve"]
