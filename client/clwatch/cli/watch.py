import argparse

from clwatch.cli import build, options
from clwatch.client import Client
from clwatch.views import follow

EXAMPLE = "kernels/ -t gfx1100 -t devices"

configure = build.configure


def run(arguments: argparse.Namespace) -> int:
    request = options.request(arguments)
    with Client(arguments.out, once=False) as client:
        client.send(arguments.paths, request, arguments.hosts)
        return follow.forever(client, request.kernels, as_json=arguments.json)
