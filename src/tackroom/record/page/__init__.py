"""The page for a reviewer: a plain view of a record, and the templates that draw it."""
