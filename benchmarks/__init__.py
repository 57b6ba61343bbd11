"""The asv suite: one class a pattern. Class and module names are stored with the results, so they stay."""
