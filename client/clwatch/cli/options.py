"""Options that several commands share."""

import argparse
from pathlib import Path

from clwatch.api import make_request
from clwatch.config.merge import split_define
from clwatch.protocol.settings import Request

DEFAULT_OUT = Path("clwatch-out")


def add_sources(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", metavar="PATH", nargs="+", help="a kernel file, or a folder of them")
    add_choices(parser)


def add_choices(parser: argparse.ArgumentParser) -> None:
    def repeatable(*flags: str, dest: str, metavar: str, help: str) -> None:
        parser.add_argument(*flags, dest=dest, metavar=metavar, action="append", default=[], help=help)

    repeatable(
        "-t", "--target", dest="targets", metavar="TARGET", help="devices (default), cpu, gpu, gfx1100, ..."
    )
    repeatable("-D", dest="defines", metavar="NAME[=VALUE]", help="define a macro")
    repeatable("-I", dest="include", metavar="DIR", help="look for headers there too")
    repeatable("--kernel", dest="kernels", metavar="NAME", help="show and time only this kernel")
    add_hosts(parser)
    parser.add_argument("--options", metavar="STRING", default="", help="as for clBuildProgram")
    parser.add_argument("--no-run", action="store_true", help="compile, but run and time nothing")
    parser.add_argument("--baseline", metavar="GITREF", help="compare with that revision, not the last save")


def add_hosts(parser: argparse.ArgumentParser) -> None:
    about = "local (default), a joined name, or ssh://[USER@]BOX"
    parser.add_argument("--host", dest="hosts", metavar="HOST", action="append", default=[], help=about)


def add_out(parser: argparse.ArgumentParser) -> None:
    about = "the folder of results (default: ./%(default)s)"
    parser.add_argument("-o", "--out", metavar="OUT", type=Path, default=DEFAULT_OUT, help=about)


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, for programs")


def request(arguments: argparse.Namespace) -> Request:
    return make_request(
        targets=arguments.targets,
        defines=dict(map(split_define, arguments.defines)),
        include=arguments.include,
        options=arguments.options,
        kernels=arguments.kernels,
        run=not arguments.no_run,
        baseline=arguments.baseline,
    )
