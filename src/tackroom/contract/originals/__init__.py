"""Separating a change's tests from its source, so that either can be run with the other's original."""
