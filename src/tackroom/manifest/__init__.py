"""tackroom.yaml: its keys, and reading it with errors that give the line."""

FILE_NAME = "tackroom.yaml"
