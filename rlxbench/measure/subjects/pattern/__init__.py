"""Patterns, models and ONNX graphs, which a worker runs on a device through the entry point."""
