"""Finding the ops and the lines that account for a cell's time, or for a change in it."""
