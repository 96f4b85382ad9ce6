"""The release, and the version of the wire protocol (docs/protocol.md)."""

RELEASE = "0.1.0"
PROTOCOL = 1
