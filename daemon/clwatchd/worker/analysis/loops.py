"""The loops of a directed graph, by Havlak's method: near-linear, and sound where a loop has two entries."""

from collections.abc import Sequence

from clwatch.protocol.record import Record


class Nest(Record):
    """Loops are named by their header nodes."""

    innermost: list[int | None]
    """For each node. A header is in its own loop."""
    parent: dict[int, int | None]
    """For each loop, outer ones first."""
    latch: dict[int, int]
    """For each loop, the last node that leads back to its header."""


def find_loops(successors: Sequence[Sequence[int]]) -> Nest:
    order, first, last = _depth_first(successors)
    entering: list[list[int]] = [[] for _ in successors]
    for node, targets in enumerate(successors):
        for target in targets:
            entering[target].append(node)
    merged = list(range(len(successors)))

    def outermost(node: int) -> int:
        while merged[node] != node:
            merged[node] = merged[merged[node]]
            node = merged[node]
        return node

    owner: list[int | None] = [None] * len(successors)
    latch = {}
    for header in reversed(order):
        below = range(first[header], last[header] + 1)
        pending = [node for node in entering[header] if first[node] in below]
        if not pending:
            continue
        latch[header] = max(node for node in pending if header in successors[node])
        outside = {node for node in entering[header] if first[node] not in below}
        while pending:
            node = outermost(pending.pop())
            if first[node] not in below:
                outside.add(node)
            elif node != header:
                merged[node] = owner[node] = header
                pending.extend(entering[node])
        entering[header] = list(outside)  # from here on, the header stands for its whole loop
    innermost = [node if node in latch else header for node, header in enumerate(owner)]
    return Nest(innermost, {header: owner[header] for header in reversed(latch)}, latch)


def _depth_first(successors: Sequence[Sequence[int]]) -> tuple[list[int], list[int], list[int]]:
    """The nodes in preorder; each one's place there; and the place of its last descendant."""
    order: list[int] = []
    first, last = [-1] * len(successors), [-1] * len(successors)
    stack = [(-1, iter(range(len(successors))))]
    while stack:
        node = next((target for target in stack[-1][1] if first[target] < 0), None)
        if node is not None:
            first[node] = len(order)
            order.append(node)
            stack.append((node, iter(successors[node])))
        elif (done := stack.pop()[0]) >= 0:
            last[done] = len(order) - 1
    return order, first, last
