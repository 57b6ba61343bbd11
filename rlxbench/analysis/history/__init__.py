"""Finding the changes in a whole history, and grouping them into findings."""
