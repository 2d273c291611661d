"""With this directory on PYTHONPATH, a process notes each statement that it sends to PostgreSQL, and from where."""

import asyncio
import os
import traceback

import psycopg


def watched(send):
    def noted(cursor, statement, *arguments, **options):
        try:
            asyncio.get_running_loop()
            note = f"ON THE LOOP {statement!r} {traceback.format_stack()[-8:]!r}"
        except RuntimeError:
            note = "off the loop"
        with open(os.environ["STATEMENTS_FILE"], "a") as file:
            file.write(f"{note}\n")
        return send(cursor, statement, *arguments, **options)

    return noted


psycopg.Cursor.execute = watched(psycopg.Cursor.execute)
psycopg.Cursor.executemany = watched(psycopg.Cursor.executemany)
