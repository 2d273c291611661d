"""Acceptance cases: what an agent is given, what stands in for the world, and what must come of it."""
