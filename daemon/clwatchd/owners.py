"""Whose a job is. Workers, cached results, history and blobs all belong to one owner."""

LOCAL = "local"
"""The daemon's own user: the local socket's clients, and the folders that the daemon watches."""


def person(name: str) -> str:
    """Someone who was invited. No name can give `LOCAL`."""
    return f"user-{name}"
