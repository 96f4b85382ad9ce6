"""Connects a client's socket to another machine through a relay."""

import contextlib
import os
import socket as sockets
import tempfile
from collections.abc import Callable
from pathlib import Path

import zmq

from clwatch.protocol.relay import Relay
from clwatch.system import places

_ACCEPT_SECONDS = 5


def connect(socket: zmq.Socket[bytes], dial: Callable[[], sockets.socket]) -> Relay:
    with contextlib.ExitStack() as held:
        if os.name == "posix":
            path = places.short_path(Path(held.enter_context(tempfile.TemporaryDirectory()), "relay"))
            listener = held.enter_context(sockets.create_server(path, family=sockets.AF_UNIX))
            socket.connect(f"ipc://{path}")
        else:
            listener = held.enter_context(sockets.create_server(("127.0.0.1", 0)))
            listener.setsockopt(sockets.IPPROTO_TCP, sockets.TCP_NODELAY, 1)
            socket.connect(f"tcp://127.0.0.1:{listener.getsockname()[1]}")
        listener.settimeout(_ACCEPT_SECONDS)
        return Relay(listener.accept()[0], dial)
