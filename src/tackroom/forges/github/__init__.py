"""The client of GitHub, GitHub Enterprise Cloud and GitHub Enterprise Server."""
