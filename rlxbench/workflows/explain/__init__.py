"""Profiling: why a cell changed between two commits, and where its time goes at one."""
