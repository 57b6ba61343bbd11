"""The project under test: its settings, its git repository, and the builds of its commits."""
