"""The supervisor: the one program that tackroom runs inside a sandbox, which runs commands and serves file requests.

It is sent down the pipe, so a sandbox needs nothing but Python. That Python may be as old as 3.8, and one runs per
session: use the standard library alone, import little, and import nothing of tackroom's but these siblings.

It has one thread, which makes it safe to fork.
"""
