"""The kinds of thing that can be measured, behind one interface.

`subject.py` has that interface, and `registry.py` gives each cell its subject. Each folder holds one kind. Code outside
this package and the discovery of benchmarks never asks which kind it has.
"""
