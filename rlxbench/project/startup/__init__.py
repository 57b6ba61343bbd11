"""This folder goes on the path of every Python that runs a commit's code, which then starts with the import guard."""
