import argparse
import os
from collections.abc import Callable

import argcomplete
from argcomplete.completers import DirectoriesCompleter, SuppressCompleter

from clwatch.cli.commands import COMMANDS, command
from clwatch.protocol.errors import ClwatchError
from clwatch.system.text import printable

EXAMPLE = "bash"

_HOOK = "_clwatch_complete"
_HOOKS = {
    "bash": f"{_HOOK}() {{ clwatch completion bash; }}",
    "zsh": f"{_HOOK}() {{ clwatch completion zsh; }}",
    "fish": f"function {_HOOK}; clwatch completion fish; end",
}
_GROUPS = {"devices": "every OpenCL device", "cpu": "the CPU", "gpu": "every GPU"}


def configure(parser: argparse.ArgumentParser) -> None:
    about = 'in ~/.bashrc or ~/.zshrc: eval "$(clwatch completion SHELL)"; in config.fish: ... | source'
    parser.add_argument("shell", choices=list(_HOOKS), help=about)


def run(arguments: argparse.Namespace) -> int:
    """Prints the shell's code. That code calls this command on each Tab, so no other one pays for completion."""
    if "_ARGCOMPLETE" in os.environ:
        argcomplete.autocomplete(_parser(os.environ["COMP_LINE"].split()), always_complete_options=False)
    print(argcomplete.shellcode(["clwatch"], shell=arguments.shell, argcomplete_script=_HOOK))
    print(_HOOKS[arguments.shell])
    return 0


def _parser(words: list[str]) -> argparse.ArgumentParser:
    """Imports only the command that is being typed."""
    parser = argparse.ArgumentParser(prog="clwatch")
    parser.add_argument("--version", action="store_true", help="show the version")
    commands = parser.add_subparsers()
    for name, about in COMMANDS.items():
        parents = [command(name)[1]] if name in words else []
        for action in commands.add_parser(name, help=about, parents=parents, add_help=False)._actions:
            if isinstance(action.metavar, str) and action.metavar in _COMPLETERS:
                action.completer = _COMPLETERS[action.metavar]  # type: ignore[attr-defined]
    return parser


def _hosts(**_: object) -> list[str]:
    from clwatch.hosts.joined import joined_names

    return ["local", *joined_names()]


def _targets(parsed_args: argparse.Namespace, **_: object) -> dict[str, str]:
    """Those of the hosts on the line so far. Never over ssh, which may ask for a password."""
    from clwatch.hosts.ask import ask_targets

    found = dict(_GROUPS)
    for host in [host for host in getattr(parsed_args, "hosts", ()) if "://" not in host] or ["local"]:
        try:
            targets = ask_targets(host).targets
        except ClwatchError:
            continue
        for target in targets:
            found |= dict.fromkeys(
                map(printable, (target.name, *target.aliases)), printable(target.description)
            )
    return found


# By metavar, so that a new command needs nothing here. What is not listed completes as a file.
_COMPLETERS: dict[str, Callable[..., object]] = {
    "TARGET": _targets,
    "HOST": _hosts,
    **dict.fromkeys(("DIR", "OUT"), DirectoriesCompleter()),
    **dict.fromkeys(("NAME", "NAME[=VALUE]", "STRING", "GITREF", "N"), SuppressCompleter()),
}
