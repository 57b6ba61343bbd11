"""What to measure on a rig: profiles, rigs.toml and environment flags."""
