"""The files that are only ever appended to. They are the truth about all that rlxbench has measured."""
