from functools import partial

from clwatch.cli import build

EXAMPLE = "kernels/ -t gfx1100 -t devices"

configure = build.configure
run = partial(build.run, once=False)
