"""Running git: reading commits, checking them out, and copying repositories."""
