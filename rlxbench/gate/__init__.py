"""Measuring two commits in turn, and judging them."""
