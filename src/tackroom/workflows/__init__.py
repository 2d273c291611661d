"""Sessions in which code picks the next step."""
