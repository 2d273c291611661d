"""tackroom as an editor's agent, over the Agent Client Protocol. It sends commands and renders events."""
