"""The organisation's policy, and applying it to sessions that start or run."""
