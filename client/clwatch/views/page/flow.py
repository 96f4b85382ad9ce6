"""Where each block and edge of a control-flow graph goes. Graphviz lays it out, and the page draws it."""

from functools import lru_cache
from importlib.util import find_spec

from clwatch.protocol.analysis import KernelAnalysis
from clwatch.protocol.record import Record

ABSENT = 'control-flow graphs need pygraphviz; in a clone of clwatch run: pip install ".[report]"'
BLOCKS = 1000
"""Graphviz's time grows faster than the graph."""

BOX = (84, 30)
_POINTS = 72  # in Graphviz's inch


class Edge(Record):
    tail: int
    head: int
    path: str
    """In SVG's notation."""


class Layout(Record):
    width: int
    height: int
    centres: dict[int, tuple[int, int]]
    edges: tuple[Edge, ...]


def available() -> bool:
    return find_spec("pygraphviz") is not None


def layout(kernel: KernelAnalysis) -> Layout | str:
    """Or else why there is none."""
    if not kernel.blocks:
        return "This target's listing is not divided into blocks."
    if len(kernel.blocks) > BLOCKS:
        return f"{len(kernel.blocks)} blocks are more than the {BLOCKS} that are drawn."
    if not available():
        return ABSENT
    return _layout(tuple(tuple(dict.fromkeys((*block.successors, *block.calls))) for block in kernel.blocks))


@lru_cache(maxsize=256)
def _layout(successors: tuple[tuple[int, ...], ...]) -> Layout:
    import pygraphviz

    # Only numbers go to Graphviz. The limits on its passes trade a few crossings for time.
    width, height = (side / _POINTS for side in BOX)
    statements = [
        "graph [nodesep=0.2, ranksep=0.3, nslimit=2, mclimit=0.5]",
        f'node [shape=box, label="", fixedsize=true, width={width:.3f}, height={height:.3f}]',
        "edge [arrowsize=0.6]",
        *map(str, range(len(successors))),
        *(
            f"{tail} -> {head} [weight={4 if head == tail + 1 else 1}]"
            for tail, heads in enumerate(successors)
            for head in heads
        ),
    ]
    graph = pygraphviz.AGraph(string=f"digraph {{ {'; '.join(statements)} }}")
    lines = [line.split() for line in graph.draw(format="plain", prog="dot").decode().splitlines()]
    right, top = (float(word) * _POINTS for word in lines[0][2:4])

    def point(x: str, y: str) -> tuple[int, int]:
        return round(float(x) * _POINTS), round(top - float(y) * _POINTS)

    centres, edges = {}, []
    for kind, *words in lines:
        if kind == "node":
            centres[int(words[0])] = point(*words[1:3])
        elif kind == "edge":
            numbers = words[3 : 3 + 2 * int(words[2])]
            first, *rest = (f"{x},{y}" for x, y in map(point, numbers[::2], numbers[1::2]))
            edges.append(Edge(int(words[0]), int(words[1]), f"M{first}C{' '.join(rest)}"))
    return Layout(round(right), round(top), centres, tuple(edges))
