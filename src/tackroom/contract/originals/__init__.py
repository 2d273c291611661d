"""Telling a change's tests from its source, so that either can be tried with the other's original."""
