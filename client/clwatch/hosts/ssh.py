"""The user's own daemon on another machine, through the standard input and output of the system's ssh.

That needs no open port and no forwarding, and ssh's own configuration, keys and agent apply.
"""

import contextlib
import os
import re
import shlex
import socket as sockets
import subprocess
import tempfile

import zmq

from clwatch.hosts import relayed
from clwatch.hosts.joined import joined_names
from clwatch.hosts.route import Lost
from clwatch.protocol.errors import UnavailableError, UsageError
from clwatch.protocol.relay import Relay

_HOST = re.compile(
    r"ssh://(?P<user>\w[\w.@-]*@)?(?:(?P<box>\w[\w.-]*)|\[(?P<ip>[\da-fA-F:]+)\])(?::(?P<port>\d+))?/?"
)
# A shell that is not interactive often lacks the folder that pip and pipx install into.
_REMOTE_COMMAND = """sh -c 'PATH="$PATH:$HOME/.local/bin" exec clwatch tunnel'"""
_OPTIONS = (
    # What someone has configured for logging in to the box would refuse our command, or write into the stream.
    *("RemoteCommand=none", "PermitLocalCommand=no", "ClearAllForwardings=yes"),
    "ControlMaster=no",  # ending a master would end the user's other sessions with it
)
_PROXY = re.compile(rb"(?m)^proxy(jump|command) ")
_CONNECT_SECONDS = {False: 5, True: 60}  # by whether there is a jump host, whose password prompt counts too
_LAST_WORDS_BYTES = 1 << 16
_NOT_FOUND, _PIPE_CLOSED = 127, 141
# Trying these again mends nothing, asks for the password anew, and may get the user locked out.
_FINAL = re.compile("Permission denied|Host key verification failed|Too many authentication failures")


class Ssh:
    remote = True
    patience = 120.0  # ssh may be asking for a password

    def __init__(self, host: str) -> None:
        if not (parts := _HOST.fullmatch(host)):
            raise UsageError(f"{host!r} is not of the form ssh://[USER@]BOX[:PORT]")
        self.name = host.removeprefix("ssh://").rstrip("/")
        if self.name.lower() in ("local", *joined_names()):  # another daemon, which needs another folder
            self.name = f"{self.name}@ssh"
        remote = os.environ.get("CLWATCH_REMOTE")
        try:
            ssh = shlex.split(os.environ.get("CLWATCH_SSH", "")) or ["ssh"]
        except ValueError as error:
            raise UsageError(f"CLWATCH_SSH is not a command: {error}") from None
        login = f"{parts['user'] or ''}{parts['box'] or parts['ip']}"
        box = [*(("-p", parts["port"]) if parts["port"] else ()), login]
        options = (*_OPTIONS, f"ConnectTimeout={_CONNECT_SECONDS[_has_proxy([*ssh, '-G', *box])]}")
        self._command = [
            *(*ssh, "-T", *(f"-o{option}" for option in options), *box),
            f"{shlex.quote(remote)} tunnel" if remote else _REMOTE_COMMAND,
        ]
        self._process: subprocess.Popen[bytes] | None = None

    def connect(self, socket: zmq.Socket[bytes], *, start: bool) -> Relay:
        # Without a domain, ZeroMQ takes stray text for the start of a message in its oldest format, and waits.
        socket.zap_domain = b"clwatch"
        ours, theirs = sockets.socketpair()
        try:
            with theirs:
                self._errors = tempfile.TemporaryFile()  # noqa: SIM115  # closed with the process
                self._process = subprocess.Popen(
                    self._command, stdin=theirs.fileno(), stdout=theirs.fileno(), stderr=self._errors
                )
        except OSError as error:
            ours.close()
            raise UnavailableError(f"cannot run {self._command[0]}: {error.strerror}") from None
        return relayed.connect(socket, lambda: ours)

    def failure(self, event: int | None) -> Lost:
        assert self._process
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(0.2)
        if self._process.returncode == _NOT_FOUND:
            reason = "clwatch is not on the PATH there; install it, or set CLWATCH_REMOTE to its path"
            return Lost.because(reason, again=False)
        if self._process.returncode in (None, 0, _PIPE_CLOSED):
            return Lost.because(
                "the tunnel gave no valid answer; does a start-up file of your shell there print something?"
            )
        self._errors.seek(max(0, self._errors.seek(0, os.SEEK_END) - _LAST_WORDS_BYTES))
        said = self._errors.read().decode(errors="replace").strip()
        last = said.rpartition("\n")[2] or f"ssh ended with status {self._process.returncode}"
        return Lost.because(last, again=not _FINAL.search(said))

    def close(self) -> None:
        if self._process:
            self._process.terminate()
            self._process.wait()
            self._errors.close()
            self._process = None


def _has_proxy(ask: list[str]) -> bool:
    try:
        told = subprocess.run(ask, stdin=subprocess.DEVNULL, capture_output=True, timeout=2)
    except (OSError, subprocess.TimeoutExpired):  # connecting will say what is wrong
        return False
    return bool(_PROXY.search(told.stdout))
