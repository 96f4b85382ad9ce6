"""One measurement at a time on each device, among all daemons and users of the machine.

The lock is a name in Linux's abstract socket namespace. It needs no folder that everyone can
write, PrivateTmp does not hide it, and the kernel frees it however its holder dies. Daemons in
different network namespaces do not see each other's.
"""

import asyncio
import errno
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from clwatch.protocol.record import sha256

_ADDRESS_BYTES = 107


def _name(device: str, role: str) -> bytes:
    return f"clwatch/{sha256(device.encode())[:10]}/{role}".encode()


@asynccontextmanager
async def turn(device: str, holder: str) -> AsyncIterator[None]:
    """Waits for the device. Every user of the machine can read `holder`, which is cut at 85 bytes."""
    # Whoever waits holds the place of the next, so a holder with more work cannot come straight back.
    with await _take(_name(device, "next")):
        lock = await _take(_name(device, "turn"))
    with lock, socket.socket(socket.AF_UNIX) as sign:
        sign.bind(b"\0" + _name(device, f"by/{_printable(holder)}")[:_ADDRESS_BYTES])
        yield


def holder(device: str) -> str | None:
    """Who has the device now. Asks the kernel, so a holder that is stopped or busy still shows."""
    mark = b" @" + _name(device, "by/")
    _, found, rest = Path("/proc/self/net/unix").read_bytes().partition(mark)
    return _printable(rest.partition(b"\n")[0].decode(errors="ignore")) if found else None


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)


async def _take(name: bytes) -> socket.socket:
    while True:
        lock = socket.socket(socket.AF_UNIX)
        try:
            lock.bind(b"\0" + name)
        except OSError as error:
            with lock:
                if error.errno != errno.EADDRINUSE:
                    raise
                await _released(lock, name)
        else:
            lock.listen(socket.SOMAXCONN)
            return lock


async def _released(waiter: socket.socket, name: bytes) -> None:
    """The holder never accepts, so the connection ends exactly when its socket closes."""
    waiter.setblocking(False)
    try:
        waiter.connect(b"\0" + name)
    except (ConnectionRefusedError, BlockingIOError):  # just released, or not listening yet
        await asyncio.sleep(0.005)
        return
    with suppress(ConnectionResetError):
        await asyncio.get_running_loop().sock_recv(waiter, 1)
