"""Answers the recorders in the program's processes, each call in a thread of its own."""

import contextlib
import os
import socket
import struct
import threading
from pathlib import Path

from clwatch.capturing.launches import Launches
from clwatch.capturing.programs import Programs
from clwatch.capturing.wire import Call, Topic, packed
from clwatch.system import places


class Listener:
    def __init__(self, folder: Path, programs: Programs, launches: Launches) -> None:
        self._programs, self._launches = programs, launches
        self.processes = 0
        """That have loaded the recorder."""
        self.faults: dict[str, None] = {}
        path = places.short_path(folder / "socket")
        self.address = os.path.dirname(path).replace("/proc/self/", f"/proc/{os.getpid()}/")
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.bind(path)
        self._socket.listen(socket.SOMAXCONN)
        self._calls: dict[socket.socket, threading.Thread] = {}
        self._thread = threading.Thread(target=self._accept, daemon=True)
        self._thread.start()

    def close(self) -> None:
        """A process that is still running goes on unrecorded."""
        self._socket.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._socket.close()
        for connection, thread in self._calls.copy().items():
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            thread.join()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):  # which is how `close` ends it
            while True:
                connection, _ = self._socket.accept()
                thread = self._calls[connection] = threading.Thread(
                    target=self._serve, args=[connection], daemon=True
                )
                thread.start()

    def _serve(self, connection: socket.socket) -> None:
        try:
            with connection, connection.makefile("rb") as stream:
                process, _, _ = struct.unpack(
                    "3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
                )
                answer = self._answer(Call(stream), process)
                connection.sendall(answer if isinstance(answer, bytes) else packed(answer))
        except (EOFError, ConnectionError):
            pass  # the process has died
        except Exception as error:  # the recorder then stands aside, and the program goes on
            self.faults[str(error) or type(error).__name__] = None
        finally:
            del self._calls[connection]

    def _answer(self, call: Call, process: int) -> int | bytes:
        match call.topic():
            case Topic.BINARY:
                return self._programs.binary(call)
            case Topic.BUILD:
                return self._programs.build(call, process)
            case Topic.LINK:
                return self._programs.link(call)
            case Topic.EXPORT:
                return self._programs.export(call)
            case Topic.SPECIALIZE:
                return self._programs.specialize(call, process)
            case Topic.KERNEL:
                return self._launches.kernel(call)
            case Topic.OFFER:
                return self._launches.offer(call)
            case Topic.CONTENTS:
                return self._launches.contents(call)
        self.processes += 1
        return 1
