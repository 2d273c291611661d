"""Many machines: Temporal says which worker runs a session, and when. Only ids and times pass through it."""
