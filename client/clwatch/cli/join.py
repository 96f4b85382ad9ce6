import argparse
import sys
from pathlib import Path

from clwatch.hosts.joined import join
from clwatch.protocol.errors import reporting
from clwatch.system.text import printable

EXAMPLE = "ada.invite"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "invite", metavar="INVITE_FILE", help="what `clwatchd invite` printed, or - for stdin"
    )
    parser.add_argument("--as", dest="name", metavar="NAME", help="your name for the host (default: its own)")


def run(arguments: argparse.Namespace) -> int:
    with reporting(f"cannot read {arguments.invite}"):
        content = sys.stdin.buffer.read() if arguments.invite == "-" else Path(arguments.invite).read_bytes()
    name, invite = join(content, arguments.invite, arguments.name)
    usage = f"clwatch watch PATH --host {name}" if invite.role == "submit" else f"clwatch mirror {name}"
    print(printable(f"joined {name} at {invite.address} as {invite.name} ({invite.role}); try: {usage}"))
    return 0
