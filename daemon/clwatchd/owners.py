"""Whose a job is. Workers, cached results, history and blobs all belong to one owner."""

import secrets
from pathlib import Path

LOCAL = "local"
"""The daemon's own user: the local socket's clients, and the folders that the daemon watches."""


def newcomer(name: str) -> str:
    """Never `LOCAL`, and never someone who had that name before."""
    return f"{name}-{secrets.token_hex(6)}"


def folder(state: Path, owner: str) -> Path:
    return state / "owners" / owner
