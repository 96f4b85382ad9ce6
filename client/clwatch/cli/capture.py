import argparse
import sys
from pathlib import Path

from clwatch import api
from clwatch.capturing import session
from clwatch.capturing.selection import Selection
from clwatch.capturing.summary import Capture
from clwatch.cli import options
from clwatch.client import Client
from clwatch.protocol.errors import UsageError
from clwatch.results import Outcome
from clwatch.views import captured, follow
from clwatch.views.data import print_json
from clwatch.views.terminal import Terminal

EXAMPLE = "-- python integrate.py"


def configure(parser: argparse.ArgumentParser) -> None:
    usual = Selection()
    parser.add_argument(
        "command", metavar="COMMAND", nargs="*", help="the program and its arguments, after --"
    )
    about = "the project to write (default: ./%(default)s)"
    parser.add_argument("-o", "--out", metavar="DIR", type=Path, default=api.CAPTURE_FOLDER, help=about)
    options.add_repeatable(parser, "kernels", "keep only this kernel; it may be a glob")
    about = "keep each kernel's Nth launch, counted from 1, and no other"
    parser.add_argument(
        "--launch", dest="launches", metavar="N", type=int, action="append", default=[], help=about
    )
    about = "launches of different shape to keep of each kernel (default: %(default)s)"
    parser.add_argument("--shapes", metavar="N", type=int, default=usual.shapes, help=about)
    about = "the most data to keep, in MiB (default: %(default)s)"
    parser.add_argument("--max-mib", metavar="N", type=int, default=usual.max_mib, help=about)
    options.add_repeatable(
        parser, "targets", "what to build the project for: devices (default), gfx1100, ..."
    )
    parser.add_argument("--no-run", action="store_true", help="compile the project, but do not replay it")
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    """Standard output is the command's, unless it is needed for JSON."""
    selection = Selection(
        tuple(arguments.kernels), tuple(arguments.launches), arguments.shapes, arguments.max_mib
    )
    requests = {run: api.make_request(targets=arguments.targets, run=run) for run in (False, True)}
    terminal = Terminal()

    def build(folder: Path, run: bool) -> Outcome:
        with Client(options.DEFAULT_OUT, once=True) as client:
            client.send([folder], requests[run])
            return follow.gather(client)

    def show_times(capture: Capture) -> None:
        lines = captured.table(capture)
        terminal.write(lines[:1], sys.stderr, "heading")
        terminal.write(lines[1:], sys.stderr)

    # As it was typed: words such as `--options` have been rewritten for the parser.
    command = sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else []
    if not command or arguments.command[:1] != command[:1]:
        raise UsageError("name the program to run after --, as in: clwatch capture -- python integrate.py")
    stdout = 2 if arguments.json else None
    capture = session.capture(
        command, arguments.out, selection, build, run=not arguments.no_run, stdout=stdout, on_exit=show_times
    )
    terminal.write(captured.remarks(capture), sys.stderr, "warning")
    terminal.write(captured.footer(capture), sys.stderr)
    if arguments.json:
        print_json(capture)
    return capture.exit_code
