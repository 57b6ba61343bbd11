"""Judging one commit against another."""
