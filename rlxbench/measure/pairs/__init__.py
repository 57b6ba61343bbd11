"""Measuring two commits in turn, a pair of fresh workers at a time."""
