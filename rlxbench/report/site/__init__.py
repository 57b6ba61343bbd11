"""Our pages of the dashboard: static files, and the data that they load."""
