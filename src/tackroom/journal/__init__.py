"""The journal, a session's source of truth: its events, the state that they fold to, and their store."""
