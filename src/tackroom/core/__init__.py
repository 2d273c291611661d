"""The types that every layer shares: messages, ids, errors and protocols. Nothing here does I/O."""

VERSION = "0.1.0"
