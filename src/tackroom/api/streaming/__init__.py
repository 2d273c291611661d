"""Streaming: the events of a turn, for the program that runs it and for readers in any process."""
