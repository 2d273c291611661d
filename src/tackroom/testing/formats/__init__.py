"""The server's side of each wire format. It shares no code with the adapters, so that it can catch their mistakes."""
