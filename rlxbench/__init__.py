"""Track the speed of ML workloads across git commits, devices and precision policies."""

__version__ = "0.1.0"
