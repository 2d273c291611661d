"""Making the commits of a change: their parents, their authors and their messages."""
