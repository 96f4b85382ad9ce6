import argparse
import ctypes
import select

from clwatch.cli import options
from clwatch.cli.asking import ask_each
from clwatch.hosts import local
from clwatch.hosts.ask import Asker
from clwatch.protocol import messages as m

EXAMPLE = ""
_PIDFD_OPEN = 434  # the system call; conda's Pythons lack `os.pidfd_open`


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_hosts(parser)


def run(arguments: argparse.Namespace) -> int:
    hosts = arguments.hosts or ["local"]
    own = local.running() if "local" in hosts else {}

    def stop(host: str) -> str:
        if host == "local" and host not in own:
            return "not running"
        with Asker(own.get(host, host), start=False) as asker:
            pid = asker.ask(m.AskStatus(), m.Status).pid
            asker.stop()
        if host in own:
            _await_exit(pid)
        return "stopped"

    named = (host for host in hosts if host != "local" or not own)
    return ask_each([*own, *named], stop, lambda host, state: [f"{host}: {state}"])


def _await_exit(pid: int) -> None:
    """The socket closes before the workers and the store do."""
    if (process := ctypes.CDLL(None).syscall(_PIDFD_OPEN, pid, 0)) >= 0:
        select.select([process], [], [], 10)
