"""Measurements of rlxbench itself, whose figures are in docs/figures.md.

Run one from the root of the repository, as `python -m studies.NAME`. Its `--help` says what it measures.
"""
