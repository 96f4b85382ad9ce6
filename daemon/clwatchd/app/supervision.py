"""Telling systemd how the daemon is, and logging to its journal. Without systemd, all of it does nothing."""

import contextlib
import logging
import os
import sys
import time

from clwatch.protocol.errors import UnavailableError
from clwatch.system.text import printable


class Supervisor:
    def __init__(self) -> None:
        self._status = ""
        self._supervised = "NOTIFY_SOCKET" in os.environ
        self.interval = int(os.environ.get("WATCHDOG_USEC", 1 << 40)) / 1e6 / 3
        """How often `alive` must be called."""
        if self._supervised:
            try:
                from systemd.daemon import notify
            except ImportError:
                raise UnavailableError(
                    "systemd waits to hear from this daemon, which takes systemd-python: "
                    "install clwatch with its `systemd` extra"
                ) from None
            self._notify = notify

    def ready(self) -> None:
        self._say("READY=1")

    def reloading(self) -> None:
        self._say(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")

    def stopping(self) -> None:
        self._say("STOPPING=1")

    def alive(self, status: str) -> None:
        """Called from the event loop, so that a loop that hangs starves the watchdog."""
        self._say("WATCHDOG=1" if status == self._status else f"WATCHDOG=1\nSTATUS={status}")
        self._status = status

    def _say(self, state: str) -> None:
        if self._supervised:
            with contextlib.suppress(OSError):  # an inherited address may lead nowhere
                self._notify(state)


class _Plain(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))


class _Journal(logging.Handler):
    """systemd-python's own handler sends every attribute of a record, and fails on a name that is not UTF-8."""

    def __init__(self) -> None:
        from systemd.journal import JournalHandler, send

        super().__init__()
        self._send, self._priority = send, JournalHandler.map_priority

    def emit(self, record: logging.LogRecord) -> None:
        fields = {
            name: printable(str(it)) for name, it in vars(record).items() if name.startswith("CLWATCH_")
        }
        with contextlib.suppress(OSError):  # a journal that is restarting must not fail the daemon's work
            self._send(
                self.format(record),
                PRIORITY=self._priority(record.levelno),
                SYSLOG_IDENTIFIER="clwatchd",
                CODE_FILE=record.pathname,
                CODE_LINE=record.lineno,
                CODE_FUNC=record.funcName,
                **fields,
            )


def start_logging() -> None:
    """To the journal, with each `CLWATCH_*` field, if that is where standard error leads."""
    handler: logging.Handler = logging.StreamHandler()
    handler.setFormatter(_Plain("%(asctime)s %(message)s", "%H:%M:%S"))
    stream = os.fstat(sys.stderr.fileno())
    if os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}":
        with contextlib.suppress(ImportError):  # Supervisor says what to install, if it is needed
            handler = _Journal()
        handler.setFormatter(_Plain("%(message)s"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
