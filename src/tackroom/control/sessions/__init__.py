"""Commands and queries on a server's sessions, each with its authorisation."""
