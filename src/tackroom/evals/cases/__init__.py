"""Evaluation cases: an agent's task, the mocks of its tools and its user, and the expected result."""
