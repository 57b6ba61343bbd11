"""Sending work to another machine, which is called a *host*. This machine is the *caller*.

1. The caller packs a `Parcel`: this rlxbench, the working tree and the repository's history.
2. On the host, `launcher.py` unpacks it into a folder, and starts the agent for each `Request`.
3. `agent.py` does the request's work in that copy of the project. Its `Answer` has the results that are new.

A transport carries those, and decides how long the host's folder lasts. `ssh/` runs one command for `rlxbench remote`,
and keeps the folder for the next. `pool/` runs the tasks of `track --scheduler` through Dask, and keeps nothing.
"""
