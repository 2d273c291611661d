"""The record, which is a session's audit trail: verifying, querying, replaying and exporting it.

All of these are views of the journal.
"""
