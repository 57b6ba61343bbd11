"""Checking whether a rig is fit to measure on: not busy, not throttled and not on a battery.

`host.py`, `gpu.py` and `load.py` read the sensors, `cards.py` finds the GPU in use, and `monitor.py` applies the checks
to a run. Nothing here changes a setting of the machine.
"""
