"""Finds the subcommand, runs it, and turns failures into a message and an exit code."""

import argparse
import contextlib
import gc
import io
import os
import signal
import sys
from importlib import import_module
from typing import NoReturn, Protocol, cast

from clwatch.protocol.errors import ClwatchError, suggest
from clwatch.protocol.text import printable
from clwatch.protocol.version import RELEASE

# Each is a module here. Only the one that is run gets imported, which is most of a quick build's time.
COMMANDS = {
    "watch": "build files or folders on every save, and mirror the results",
    "build": "build files or folders once, and mirror the results",
    "mirror": "mirror the projects that daemons watch",
    "show": "print a kernel's listing, figures and findings, of now or of an earlier save",
    "diff": "compare the code of two saves, variants, targets or hosts",
    "history": "list each kernel's figures and times by save",
    "check": "fail if a kernel breaks its budget or is worse than the baseline",
    "report": "write one HTML page with sources, listings, plots and diffs",
    "init": "add commented launch entries for a file's kernels to clwatch.toml",
    "edit": "copy a program's assembly or IL into the source tree, to be edited and built",
    "inspect": "give listings and figures for a binary that your own program saved",
    "join": "remember a host and the key for it",
    "status": "show what daemons are doing",
    "targets": "list what can be compiled for",
    "doctor": "check drivers, devices and toolchains, and say how to mend each gap",
    "stop": "stop your own daemon",
    "lsp": "serve diagnostics, figures and listings to an editor",
    "completion": "print the code that makes a shell complete commands, targets and hosts",
    "tunnel": "join standard input and output to your own daemon (ssh:// hosts run this)",
}
_INTERRUPTED = 130
_PIPE_CLOSED = 141


class Command(Protocol):
    EXAMPLE: str

    def configure(self, parser: argparse.ArgumentParser) -> None: ...

    def run(self, arguments: argparse.Namespace) -> int: ...


def command(name: str) -> tuple[Command, argparse.ArgumentParser]:
    module = cast(Command, import_module(f"clwatch.cli.{name}"))
    parser = argparse.ArgumentParser(
        prog=f"clwatch {name}", description=COMMANDS[name], epilog=f"example: clwatch {name} {module.EXAMPLE}"
    )
    module.configure(parser)
    return module, parser


def main() -> NoReturn:
    """Collecting garbage while importing, and taking modules apart at the end, cost a fifth of a quick build."""
    gc.disable()
    code = _guarded()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    os._exit(code)


def _guarded() -> int:
    sys.stdout, sys.stderr = (stream or io.StringIO() for stream in (sys.stdout, sys.stderr))  # if closed
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        code = _run(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:
        return _PIPE_CLOSED
    except (ClwatchError, OSError) as error:
        is_adrift = isinstance(error, FileNotFoundError) and not error.filename  # as os.getcwd() raises it
        reason = "the current folder has been removed; change to another" if is_adrift else str(error)
        print(f"clwatch: {printable(reason)}", file=sys.stderr)
        return error.exit_code if isinstance(error, ClwatchError) else 2
    except KeyboardInterrupt:
        return _INTERRUPTED
    return code


def _run(words: list[str]) -> int:
    if not words or words[0] not in COMMANDS:
        return _overview(words)
    module, parser = command(words[0])
    gc.freeze()
    gc.enable()
    rest = iter(words[1:])
    # argparse would take the `-cl-mad-enable` of `--options -cl-mad-enable` for an option of ours.
    joined = [f"{word}={next(rest, '')}" if word == "--options" else word for word in rest]
    arguments, unknown = parser.parse_known_intermixed_args(joined)
    if unknown:
        compilers = " ".join(word for word in unknown if word.startswith(("-cl-", "-O", "-W")))
        hint = f'; for the compiler, write --options "{compilers}"' * bool(
            compilers and "options" in arguments
        )
        parser.error(f"unrecognized arguments: {' '.join(unknown)}{hint}")
    return module.run(arguments)


def _overview(words: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="clwatch",
        usage="clwatch COMMAND [--help] ...",
        description="OpenCL source in; IL, ISA, resource figures and timings out.\n\ncommands:\n"
        + "\n".join(f"  {name:<12}{about}" for name, about in COMMANDS.items()),
        epilog="example: clwatch watch kernels/ -t cpu -t gfx1100",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"clwatch {RELEASE}")
    if words and not words[0].startswith("-"):
        parser.error(f"there is no command {words[0]!r}{suggest(words[0], COMMANDS)}")
    parser.parse_args(words)
    parser.print_help(sys.stderr)
    return 2
