"""A lab: hosts that run a configured daemon on TCP, and people who join them."""

import contextlib
import hashlib
import json
import os
import signal
import socket
import time
from unittest import mock

import psutil
import zmq

from clwatch.config.tables import parse
from clwatch.hosts.link import Link
from clwatch.hosts.lookup import route
from clwatch.protocol import messages as m
from clwatch.protocol.invite import Invite
from support.user import DEADLINE, User

TARGET = "gfx1100"
CONFIG = {"clwatch.toml": f'targets = ["{TARGET}"]\n'}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def acting_as(user):
    """Makes the client code of this process that user's."""
    return mock.patch.dict(os.environ, user.own)


@contextlib.contextmanager
def stopped(*processes):
    for process in processes:
        process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        for process in processes:
            process.send_signal(signal.SIGCONT)


def tree(folder):
    """The hash of each file, without the mirror's own."""
    files = (path for path in folder.rglob("*") if path.is_file())
    named = ((path.relative_to(folder).as_posix(), path) for path in files)
    return {name: hashlib.sha256(path.read_bytes()).hexdigest() for name, path in named if name[0] != "."}


class Host(User):
    """A box and its administrator. Without a `machine`, it is on loopback."""

    def __init__(self, home, name, projects=None, machine=None, settings=""):
        self.temporary = home / "tmp"
        super().__init__(home, TMPDIR=str(self.temporary))
        self.temporary.mkdir()
        self.name, self.state, self.config = name, home / "state", home / "clwatchd.toml"
        self.address = f"tcp://{machine.address}:7741" if machine else f"tcp://127.0.0.1:{free_port()}"
        self._prefix = machine.prefix if machine else ()
        self.daemon = None
        lines = [f'name = "{name}"', f'listen = "{self.address}"', 'state_dir = "state"', settings]
        lines += (
            f"projects.{label}.path = {json.dumps(str(path))}" for label, path in (projects or {}).items()
        )
        self.config.write_text("\n".join(lines))

    def __exit__(self, *_):
        self.end_background()

    def up(self):
        self.daemon = self.serve("--config", self.config, prefix=self._prefix)
        return self

    def admin(self, *words, **options):
        return self.run(*words, "--config", self.config, program="clwatchd", **options)

    def invite(self, user, name, role="submit", projects=(), alias=None):
        flags = (word for project in projects for word in ("--project", project))
        text = self.admin("invite", name, "--role", role, *flags).stdout
        user.run("join", "-", *(("--as", alias) if alias else ()), input=text)
        return parse(text.encode(), Invite, "the invite")

    def children(self):
        return psutil.Process(self.daemon.pid).children()


class Wire(contextlib.AbstractContextManager):
    """A client that says exactly what a test tells it to."""

    def __init__(self, user, host):
        with acting_as(user):
            self.link = Link(route(host), start=False)
        self.send = self.link.send
        self.welcome = self.expect(m.Welcome)

    def __exit__(self, *_):
        self.link.close()

    def expect(self, kind, is_it=lambda message: True):
        """Skips other messages. Raises Lost if the daemon refuses."""
        deadline = time.monotonic() + DEADLINE
        while time.monotonic() < deadline:
            for message in self.link.receive():
                if isinstance(message, kind) and is_it(message):
                    return message
            zmq.select(list(self.link.sockets), [], [], 0.1)
        raise AssertionError(f"no {kind} came")

    def ask(self, question, kind):
        self.send(question)
        return self.expect(kind)
