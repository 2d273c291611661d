"""The built-in loop, in which a model picks the next step."""
