"""Whose a job is. Workers, cached results, history and blobs all belong to one owner."""

import secrets
from pathlib import Path

LOCAL = "local"
"""The daemon's own user: the local socket's clients, and the folders on the daemon's command line."""
SHARED = "shared"
"""The projects in the daemon's configuration. Others write them, and others read their history."""


def newcomer(name: str) -> str:
    """Neither of those, and never someone who had that name before."""
    return f"{name}-{secrets.token_hex(6)}"


def folder(state: Path, owner: str) -> Path:
    return state / "owners" / owner
