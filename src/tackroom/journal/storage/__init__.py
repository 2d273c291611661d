"""The store on SQLite or PostgreSQL: its connections, locks, tables and migrations."""
