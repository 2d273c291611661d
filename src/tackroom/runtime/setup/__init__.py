"""Running a project's `setup` steps, caching what they make, and rebuilding it for checks."""
