"""Reading and changing a running server's store from outside, in place of waiting for time to pass."""

import sqlite3
from contextlib import closing

HOUR, DAY = 3600, 86_400


def in_store(server, statement, *values):
    with closing(sqlite3.connect(server.home / "journal/journal.sqlite", timeout=60)) as database, database:
        return database.execute(statement, values).fetchall()


def pass_time(server, principal, seconds):
    """Make all of a principal's tokens and sign-ins so much older."""
    moved = ", ".join(f"{column} = {column} - {seconds}" for column in ("created", "expires", "began", "used", "ends"))
    in_store(server, f"UPDATE tokens SET {moved} WHERE principal = ?", principal)


def make_due(server, project, fired=0):
    """Have a project's schedules count from long ago. Gives nothing until the server has seen them."""
    sql = "UPDATE schedules SET fired = ? WHERE project = ? AND fired > ? RETURNING name"
    return in_store(server, sql, fired, project.name, fired)
