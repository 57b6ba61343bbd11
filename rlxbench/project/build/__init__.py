"""Building a commit into a folder from which its code can be imported."""
