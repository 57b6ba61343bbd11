"""Plain asv benchmarks, which a worker runs through asv_runner."""
