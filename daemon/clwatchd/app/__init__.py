"""The `clwatchd` command, and the daemon's start, upkeep and stop."""
