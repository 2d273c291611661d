"""Assembly, and the commands on a session that every front end calls."""
