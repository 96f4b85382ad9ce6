"""Keeping a folder equal to what daemons publish."""
