"""The `rlxbench` command, one module a subcommand."""
