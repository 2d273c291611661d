"""Many machines: Temporal says which worker drives a session, and when. Only ids and times pass through it."""
