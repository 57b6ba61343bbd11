"""Commands, which are programs that time their own benchmarks."""
