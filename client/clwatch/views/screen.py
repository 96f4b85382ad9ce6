"""The whole terminal, borrowed for a while and left as it was found."""

import contextlib
import os
import sys
import termios
import tty
from typing import Any

from rich.console import Console
from rich.control import Control
from rich.segment import ControlType
from rich.text import Text


class Screen:
    def __init__(self) -> None:
        self._console = Console(force_terminal=True, highlight=False)
        self._has_keys = sys.stdin is not None and sys.stdin.isatty()
        self._modes: list[Any] | None = None
        self._drawn: list[Text] | None = None  # None while the terminal is not ours
        self._size = (0, 0)

    @property
    def size(self) -> tuple[int, int]:
        columns, lines = os.get_terminal_size(sys.stdout.fileno())
        return columns or 80, lines or 24

    @property
    def keyboard(self) -> list[int]:
        return [sys.stdin.fileno()] if self._modes and self._in_front() else []

    @property
    def is_outdated(self) -> bool:
        """It was resized, or has come back to the foreground."""
        return self._in_front() and (self._drawn is None or self._size != self.size)

    def draw(self, lines: list[Text], size: tuple[int, int]) -> None:
        """Writes only the lines that differ from the last frame's, so a selection in the others survives."""
        if not self._in_front():
            return
        with self._console as console:
            if self._drawn is None:
                self._enter()
            old = self._drawn if self._drawn and size == self._size else [None] * len(lines)
            console.size = self._size = size
            for number, (before, line) in enumerate(zip(old, lines, strict=True)):
                if before is None or before != line or before.style != line.style:
                    console.control(Control.move_to(0, number), _ERASE_LINE)
                    console.print(line, end="", soft_wrap=True)
        self._drawn = lines

    def leave(self) -> None:
        if self._drawn is not None:
            self._drawn = None
            with contextlib.suppress(OSError, termios.error):  # the terminal may be gone
                self._console.show_cursor(True)
                self._console.set_alt_screen(False)
                if self._modes:
                    termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, self._modes)
            self._modes = None

    def _enter(self) -> None:
        self._drawn = []
        if self._has_keys:
            self._modes = termios.tcgetattr(sys.stdin)
            tty.setcbreak(sys.stdin, termios.TCSANOW)
        self._console.set_alt_screen(True)
        self._console.show_cursor(False)

    def _in_front(self) -> bool:
        return os.tcgetpgrp(sys.stdout.fileno()) == os.getpgrp()


_ERASE_LINE = Control((ControlType.ERASE_IN_LINE, 2))
