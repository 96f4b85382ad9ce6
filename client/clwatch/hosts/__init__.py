"""Reaching daemons: where each is, the connection to it, and the conversation over that."""
