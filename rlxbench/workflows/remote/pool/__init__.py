"""`rlxbench track --scheduler`: measuring one rig's commits on the workers of a Dask cluster.

Here a *host* is one Dask worker, and a *worker* is still the process that runs a cell.
"""
