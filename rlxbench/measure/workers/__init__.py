"""Starting worker processes, asking them, and ending them."""
