"""The difference in code between two listings."""
