"""The sandbox named `bwrap`, which is the default on Linux."""
