"""The HTTP client of a tackroom server's API."""
