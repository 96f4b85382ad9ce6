"""Failures that reach the user as a message and an exit code, never as a traceback."""


class ClwatchError(Exception):
    """Says what failed, where, and what to do."""

    exit_code = 1


class UsageError(ClwatchError):
    """Wrong arguments or configuration, or input past a limit."""

    exit_code = 2


class UnavailableError(ClwatchError):
    """A host, device or toolchain could not be had."""

    exit_code = 3
