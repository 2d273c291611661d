"""Terminal output: events, results and reports as text."""
