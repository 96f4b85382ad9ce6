"""Finds and fetches compilers and drivers. Loads none."""
