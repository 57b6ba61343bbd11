"""Measuring each commit of a history beside a fixed one, its anchor."""
