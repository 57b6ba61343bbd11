"""Running git: reading commits, checking them out, and making one of the working tree."""
