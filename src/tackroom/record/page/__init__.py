"""The HTML report of a session: a view model of its record, and the templates that render it."""
