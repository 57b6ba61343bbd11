"""Reading a rig's results as one table, with a row for each series and a column for each run."""
