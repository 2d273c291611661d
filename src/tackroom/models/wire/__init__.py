"""Models over HTTP. `formats` encodes and decodes with no I/O, and `http` and `transports` carry the bytes."""
