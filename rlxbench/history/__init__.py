"""Stored results and the log. Knows no framework, and none of asv's internals."""
