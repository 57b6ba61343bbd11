"""ONNX Runtime, with one device for each execution provider.

`providers.py` holds all that differs between the devices. A pattern becomes a graph in `ops.py`, and a user's file is
read in `graph_file.py`. Either then runs as the `SessionProgram` of `program.py`.

The runtime falls back silently, to the CPU and to float32. So each program's first call is profiled, and `nodes.py`
refuses the cell unless that call ran where and how it was asked to.
"""
