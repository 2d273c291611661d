"""Sandboxes in a vendor's virtual machines.

A vendor's module only makes, renews and deletes a machine, and starts a process in it. All else is the same for each.
"""
