"""A session's state, and the reducers that fold its events into it."""
