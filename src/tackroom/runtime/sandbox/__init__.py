"""A running sandbox as the host sees it, on any backend: its pipe, its processes and its limits."""
