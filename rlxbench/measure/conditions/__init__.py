"""Whether a rig is fit to measure. Everything here reads, and nothing changes a setting."""
