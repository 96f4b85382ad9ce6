import argparse
import ctypes
import select

from clwatch.cli import options
from clwatch.hosts.ask import Asker
from clwatch.hosts.local import is_running
from clwatch.protocol import messages as m

EXAMPLE = ""
_PIDFD_OPEN = 434  # the system call; conda's Pythons lack `os.pidfd_open`


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_hosts(parser)


def run(arguments: argparse.Namespace) -> int:
    for host in arguments.hosts or ["local"]:
        if host == "local" and not is_running():
            print("local: not running")
            continue
        with Asker(host, start=False) as asker:
            pid = asker.ask(m.AskStatus(), m.Status).pid
            asker.stop()
        if host == "local":
            _await_exit(pid)
        print(f"{asker.name}: stopped")
    return 0


def _await_exit(pid: int) -> None:
    """The socket closes before the workers and the store do."""
    if (process := ctypes.CDLL(None).syscall(_PIDFD_OPEN, pid, 0)) >= 0:
        select.select([process], [], [], 10)
