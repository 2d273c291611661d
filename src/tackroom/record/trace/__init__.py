"""OpenTelemetry tracing: converting a journal to spans, and exporting them to a collector."""
