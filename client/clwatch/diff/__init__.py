"""The difference between two builds, in code and in settings."""
