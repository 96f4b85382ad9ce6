"""`watch` and `mirror` on a pseudo-terminal, read through a terminal emulator."""

import os
import pty
import re
import select
import signal
import subprocess
import sys
import termios

import pyte
import pytest

from support.user import BIN, DEADLINE, finished, kernel, until, write

LOG_IN = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
COLOUR = re.compile(rb"\x1b\[(\d+;)*[349]\d[;m]")


class Window:
    def __init__(self, user, words, **environment):
        self.ours, self.theirs = pty.openpty()
        self.screen, self.written = pyte.Screen(80, 24), b""
        self._stream = pyte.ByteStream(self.screen)
        self.resize(80, 24)
        self.modes = termios.tcgetattr(self.ours)
        environment = user.environment | {"TERM": "xterm", "NO_COLOR": ""} | environment
        self.process = subprocess.Popen(
            [sys.executable, "-c", LOG_IN, *words], stdin=self.theirs, env=environment
        )

    def resize(self, columns, lines):
        self.screen.resize(lines, columns)
        termios.tcsetwinsize(self.ours, (lines, columns))

    def type(self, keys):
        os.write(self.ours, keys)

    def text(self):
        while select.select([self.ours], [], [], 0)[0]:
            self.written += (data := os.read(self.ours, 1 << 16))
            self._stream.feed(data)
        return "\n".join(self.screen.display)

    def shows(self, pattern):
        return until(lambda: re.search(pattern, self.text()), pattern)

    def is_clean(self):
        self.text()
        on_main_screen = self.written.rfind(b"\x1b[?1049l") > self.written.rfind(b"\x1b[?1049h") >= 0
        return on_main_screen and not self.screen.cursor.hidden and termios.tcgetattr(self.ours) == self.modes


@pytest.fixture
def window(user):
    windows = []

    def open_window(*words, program=BIN / "clwatch", **environment):
        windows.append(Window(user, [program, *words], **environment))
        return windows[-1]

    yield open_window
    for one in windows:
        one.process.kill()
        one.process.wait()
        os.close(one.ours)
        os.close(one.theirs)


@pytest.mark.parametrize("ending", ["ctrl-c", "q", "terminate"])
def test_saves_are_shown_and_the_terminal_is_left_clean(window, tmp_path, ending):
    write(tmp_path, {"k.cl": kernel("first")})
    shown = window("watch", "k.cl", "-t", "gfx1100", NO_COLOR="1" * (ending == "q"))
    shown.shows(r"(?s)local connected.*first +\d+v \d+s")
    write(tmp_path, {"k.cl": kernel("first", "nothing")})
    shown.shows(r"(?s)1 failed.*k\.cl:1:\d+: error: use of undeclared")
    assert bool(COLOUR.search(shown.written)) == (ending != "q")
    if ending == "terminate":
        shown.process.terminate()
    else:
        shown.type({"ctrl-c": b"\x03", "q": b"q"}[ending])
    assert shown.process.wait(DEADLINE) == 0
    assert shown.is_clean()


def test_it_scrolls_and_follows_the_window_size(window, tmp_path):
    write(tmp_path, {"k.cl": "".join(kernel(f"k{n:02}") for n in range(30))})
    shown = window("watch", "k.cl", "-t", "gfx1100")
    shown.shows("more below")
    assert "k29" not in shown.text()
    shown.type(b" ")
    shown.shows(r"(?s)k29.*more above")
    shown.type(b"g")
    shown.resize(120, 40)
    shown.shows(r"(?s)occupancy.*k00.*k29")


def test_a_paused_terminal_does_not_hold_up_the_mirror(window, tmp_path):
    source = write(tmp_path, {"p/k.cl": kernel()}) / "p/k.cl"
    shown = window("watch", "p", "-t", "gfx1100")
    shown.shows("1 built")
    termios.tcflow(shown.theirs, termios.TCOOFF)
    for number in range(4):
        source.write_text(kernel(f"saved{number}"))
        finished(tmp_path / "clwatch-out/local/p/k.cl/gfx1100", source)
    assert "saved3" not in shown.text()
    termios.tcflow(shown.theirs, termios.TCOON)
    shown.shows("saved3")


def test_ctrl_z_gives_the_terminal_back_and_fg_takes_it_again(window, tmp_path):
    write(tmp_path, {"k.cl": kernel("first")})
    shown = window("--norc", "--noediting", "-i", program="/bin/bash", HISTFILE=os.devnull)
    shown.type(b"clwatch watch k.cl -t gfx1100\n")
    shown.shows("1 built")
    shown.type(b"\x1a")
    shown.shows("Stopped")
    assert shown.is_clean()
    shown.type(b"fg\n")
    until(lambda: not shown.is_clean(), "the table to come back")
    write(tmp_path, {"k.cl": kernel("second")})
    shown.shows("second")
    shown.type(b"\x03")
    until(shown.is_clean, "a clean terminal")


def test_mirror_says_that_it_waits_and_leaves_the_reason(window, newcomer):
    shown = window("mirror", "local", **newcomer.own)
    shown.shows("local down: no daemon is running")
    shown.process.send_signal(signal.SIGINT)
    assert shown.process.wait(DEADLINE) == 0
    assert (
        b"local: no daemon is running"
        in until(lambda: shown.is_clean() and shown.written).split(b"?1049l")[-1]
    )


def test_an_edit_that_is_moved_aside_is_told(window, tmp_path):
    write(tmp_path, {"p/k.cl": kernel()})
    shown = window("watch", "p", "-t", "gfx1100")
    shown.shows("1 built")
    write(tmp_path, {"clwatch-out/local/p/k.cl/gfx1100/program.s": "mine"})
    write(tmp_path, {"p/k.cl": kernel(value=2)})
    shown.shows(r"(?s)1 warning.*your edited program\.s is kept as")
