"""The `clwatch` command: one module for each subcommand."""
