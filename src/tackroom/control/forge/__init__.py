"""A server's work on its projects' forges: sessions from issues, and pull requests from changes.

A webhook or a poll only says where to look. Each look reads the forge, compares that with the journal, and does what
is missing, so a delivery that is repeated, late or lost changes nothing but the timing.
"""
