"""A session's record: finding, exporting, replaying and forking it."""
