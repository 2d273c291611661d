"""The only truth about a session: its events, their fold, and the store that keeps them."""
