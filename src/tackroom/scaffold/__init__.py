"""Setting a project and a machine up: what `init` detects, and what `doctor` checks."""
