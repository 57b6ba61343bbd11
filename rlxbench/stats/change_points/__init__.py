"""The change-point detector, which searches whole histories. `detection.py` has its steps, in order."""
