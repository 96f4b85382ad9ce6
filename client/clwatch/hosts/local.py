"""The user's own daemon, started on demand."""

import os
import site
import socket as sockets
import sys
import threading
import time
from importlib.util import find_spec
from pathlib import Path

import zmq

from clwatch.hosts.route import Lost
from clwatch.protocol.errors import UnavailableError
from clwatch.system import installed, places

_START_SECONDS = 60
_MISSES = 100


class Local:
    remote = False
    patience = 30.0

    def __init__(self, name: str = "local", socket: Path | None = None) -> None:
        """With no `socket`, it is the daemon that answers this command."""
        self.name, self._chosen = name, socket
        if sys.platform != "linux":
            raise UnavailableError("the daemon runs only on Linux; name another machine with --host")
        self._starting: StartingDaemon | None = None
        self._start, self._missed = False, 0

    def connect(self, socket: zmq.Socket[bytes], *, start: bool) -> None:
        self._path = path = self._chosen or own_socket()
        self._start = start
        if not start or _is_listening(path):
            self._starting = None
        elif not self._starting or self._starting.gave_way:
            deadline = self._starting.deadline if self._starting else time.monotonic() + _START_SECONDS
            self._starting, self._missed = StartingDaemon(path, deadline), 0
        socket.connect(f"ipc://{places.short_path(path)}")

    def failure(self, event: int | None) -> Lost:
        if self._starting:
            reason = self._starting.failure()
        elif event is None:
            reason = f"the daemon does not answer; its process id is in {self._path.with_suffix('.pid')}"
        elif self._start and self._missed < _MISSES:
            self._missed += 1
            reason = None  # the one that was found was on its way out, so another can be started
        else:
            reason = "no daemon is running"
        if not reason:
            return Lost(None)
        self._starting, self._missed = None, 0
        return Lost.because(reason)

    def close(self) -> None:
        pass


class StartingDaemon:
    """A daemon that is starting. It outlives this process, and leaves at once if another got there first."""

    def __init__(self, path: Path, deadline: float) -> None:
        import subprocess

        if not find_spec("pyopencl"):
            raise UnavailableError(
                "this is a client-only install, which cannot build by itself. Name a host with --host, "
                'or in a clone of clwatch run: pip install ".[daemon]"'
            )
        self._log = path.with_suffix(".log")
        self.deadline = deadline
        environment = {name: value for name, value in os.environ.items() if name != "NOTIFY_SOCKET"}
        # It must run the code that its socket is named for, however this process came to import that.
        usual = {*site.getsitepackages(), site.getusersitepackages()}
        unusual = [folder for folder in map(os.path.dirname, installed.packages()) if folder not in usual]
        if unusual:
            environment["PYTHONPATH"] = ":".join(filter(None, (*unusual, os.environ.get("PYTHONPATH"))))
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "clwatchd", "serve", "--on-demand"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment,
                cwd="/",  # or it would keep this command's drive from being unmounted
                start_new_session=True,
            )
        threading.Thread(target=self._process.wait, daemon=True).start()  # or it would linger as a zombie

    @property
    def gave_way(self) -> bool:
        """To a daemon that may itself have been on its way out."""
        return self._process.returncode == 0

    def failure(self) -> str | None:
        if self._process.returncode:
            last = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
            return f"the daemon did not start: {last.removeprefix('clwatchd: ')}"
        if time.monotonic() > self.deadline:
            return f"the daemon did not start within {_START_SECONDS} s; see {self._log}"
        return None


def own_socket() -> Path:
    """A client-only install runs no daemon, so any `clwatchd serve` with the same settings may answer it."""
    path = places.local_socket()
    if find_spec("pyopencl") or _is_listening(path):
        return path
    alike = sorted(path.parent.glob(f"{path.stem.partition('-')[0]}-*.sock"))
    return next((other for other in alike if _is_listening(other) and _is_foreground(other)), path)


def running() -> dict[str, Local]:
    """All of the user's daemons, by name. `local` is the one that answers this command."""
    if sys.platform != "linux":
        return {}
    own = own_socket()
    paths = sorted(filter(_is_listening, own.parent.glob("*.sock")))
    names = ("local" if path == own else f"local:{path.stem}" for path in paths)
    return {name: Local(name, path) for name, path in zip(names, paths, strict=True)}


def _is_listening(path: Path) -> bool:
    if connection := dial(path):
        connection.close()
    return connection is not None


def _is_foreground(path: Path) -> bool:
    import fcntl

    with path.with_suffix(".foreground").open("a") as claim:
        try:
            fcntl.flock(claim, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def dial(path: Path) -> sockets.socket | None:
    connection = sockets.socket(sockets.AF_UNIX)
    if connection.connect_ex(places.short_path(path)) == 0:
        return connection
    connection.close()
    return None
