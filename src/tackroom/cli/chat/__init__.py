"""`chat`."""


def chat() -> None:
    """Work with an agent in a conversation."""
