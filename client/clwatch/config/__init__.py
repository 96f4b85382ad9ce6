"""What `clwatch.toml` means: reading it, adding its tables up, and working out its arithmetic."""
