"""One keyed session for each row of a file."""
