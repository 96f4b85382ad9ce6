import argparse
import contextlib
import os
import socket
import sys
import threading

from clwatch.hosts.ask import Asker
from clwatch.hosts.local import dial, own_socket
from clwatch.protocol.errors import UnavailableError

EXAMPLE = ""


def configure(parser: argparse.ArgumentParser) -> None:
    pass


def run(arguments: argparse.Namespace) -> int:
    with Asker("local", start=True):
        connection = dial(own_socket())
    if not connection:
        raise UnavailableError("the daemon stopped as soon as it had started")

    def inwards() -> None:
        with contextlib.suppress(OSError):
            while data := os.read(sys.stdin.fileno(), 1 << 18):
                connection.sendall(data)
            connection.shutdown(socket.SHUT_RDWR)

    threading.Thread(target=inwards, daemon=True).start()
    while data := connection.recv(1 << 18):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    return 0
