"""Models over HTTP. One module knows each wire format and does no I/O; `backend` does the I/O for all three."""
