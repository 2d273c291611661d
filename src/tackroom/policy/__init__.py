"""Rules to decisions."""
