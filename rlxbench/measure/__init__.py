"""The runner and its workers: locking, sampling and checking."""
