"""The manifest, tackroom.yaml: its keys, and loading it with errors that give the line."""

FILE_NAME = "tackroom.yaml"
