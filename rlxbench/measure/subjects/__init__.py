"""Measuring external benchmarks, which are those that a project had before rlxbench: plain asv benchmarks and commands.

Each has a `Cell` for every set of its parameters, and one figure. So the gate, `bisect` and anchors treat them as they
treat our own cells, and only the measuring of a pair is different.
"""
