"""asv's own files, which are written from the log, and read for the results that no log has."""
