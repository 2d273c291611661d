"""The harness: what the model sees and may ask for. It owns the prompt, the tools and the wording of results."""
