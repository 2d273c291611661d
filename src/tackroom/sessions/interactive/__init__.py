"""A session that a person talks to, in the chat or in an editor."""
