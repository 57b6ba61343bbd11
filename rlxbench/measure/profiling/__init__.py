"""Finding out which lines and ops a call spends its time in."""
