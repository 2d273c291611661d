"""The wire formats: how a request is encoded and a streamed reply is assembled. None does I/O."""
