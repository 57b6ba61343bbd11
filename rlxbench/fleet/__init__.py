"""Moving results and work between machines."""
