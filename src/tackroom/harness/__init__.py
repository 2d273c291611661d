"""What the agent sees and may ask for: the prompt, the tools, and the wording of results."""
