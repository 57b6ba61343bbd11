"""What a host of a pool is told, and in the last case a rig under `remote` too.

These are environment variables, so that the workers inherit them.
"""

HOST = "_RLXBENCH_HOST"
"""The host's name, for the log."""
FIRST_ANCHOR = "_RLXBENCH_FIRST_ANCHOR"
"""The anchor of any cell that has none yet. Hosts that begin together would otherwise each choose their own commit."""
CALLERS_SOURCE = "_RLXBENCH_CALLERS_SOURCE"
"""The folder of the caller's working tree. On a shared disk, an editable install leads there and not to the copy."""
