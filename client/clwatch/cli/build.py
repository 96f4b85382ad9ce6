import argparse

from clwatch.cli import options
from clwatch.client import Client
from clwatch.views import follow

EXAMPLE = "kernels/ -t gfx1100 -t cpu -D TILE=16"


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_sources(parser)
    options.add_out(parser)
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    request = options.request(arguments)
    with Client(arguments.out, once=True) as client:
        client.send(arguments.paths, request, arguments.hosts)
        return follow.once(client, request.kernels, as_json=arguments.json)
