"""Running many sessions: evaluation cases, batches, and the adapter for Harbor's benchmarks."""
