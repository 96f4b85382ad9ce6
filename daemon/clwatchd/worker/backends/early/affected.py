"""Which kernels an edit reaches, through helpers, macros, constants and types, in whatever file.

A mistake here costs time, never an answer: a kernel that is missed comes with the whole build, and
a program that lost something it needs does not compile.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping

from clwatch.languages.language import Language
from clwatchd.worker.backends.early import outline
from clwatchd.worker.backends.early.outline import Macro, Names, Piece

Texts = Mapping[str, bytes]

_MOST_OF_THE_WORK = 1 / 3  # the whole build waits for the early one
_LONGEST_PASTED_NAME = 80


def narrowed(
    texts: Texts, before: Texts, instructions: Mapping[str, int], language: Language
) -> dict[str, bytes] | None:
    """The files that differ in a program of only the affected kernels. None if that would not pay.

    `before` has the last build's text of the files that have changed, and `instructions` its kernels.
    """
    outline.trim()
    program = _Program(texts, language)
    edited = program.edited(before)
    kernels = [node for node, (_, piece) in enumerate(program.pieces) if program.is_kernel(piece)]
    affected = edited.intersection(kernels)
    work = _work([program.pieces[node][1] for node in kernels], instructions)
    share = sum(amount for node, amount in zip(kernels, work, strict=True) if node in affected)
    if not affected or share > _MOST_OF_THE_WORK * sum(work):
        return None
    optional = {*kernels, *(n for n, (_, piece) in enumerate(program.pieces) if piece.kind == "function")}
    with_code = (n for n, (_, piece) in enumerate(program.pieces) if piece.kind == "expansion")
    needed = program.needed(affected | (set(with_code) - optional))
    dropped = defaultdict(list)
    for node in sorted(optional - needed):
        name, piece = program.pieces[node]
        dropped[name].append(piece)
    return {name: outline.without(texts[name], pieces) for name, pieces in dropped.items()}


class _Program:
    """A graph whose nodes are the pieces, then the macros."""

    def __init__(self, texts: Texts, language: Language) -> None:
        self._texts = texts
        self._macros = [macro for text in texts.values() for macro in outline.macros(text)]
        self._names = frozenset(macro.name for macro in self._macros)
        ending = (macro.name for macro in self._macros if macro.ends_a_piece)
        self._whole = self._macros_leading_to(ending, lambda macro: (macro.first_word,))
        self._kernel_words = self._macros_leading_to(language.kernel_words, lambda macro: macro.uses)
        self.pieces = [(name, piece) for name, text in texts.items() for piece in self._cut(text)]
        nodes: list[Piece | Macro] = [*(piece for _, piece in self.pieces), *self._macros]
        self._uses = [node.uses for node in nodes]
        self._stems: dict[bytes, set[bytes]] = {}
        if any(macro.fragments is not None for macro in self._macros):
            self._stems = _stems(self._uses, self._names)
            self._uses = [self._with_stems(names) for names in self._uses]
        self._called = frozenset[bytes]().union(
            *(node.calls if isinstance(node, Piece) else node.uses for node in nodes)
        )
        self._defines = [self._defined_by(node) for node in nodes]

    def is_kernel(self, piece: Piece) -> bool:
        return piece.kind != "other" and not piece.head.isdisjoint(self._kernel_words)

    def edited(self, before: Texts) -> set[int]:
        """What is new, and all that uses something new or gone."""
        old = {piece.identity: piece for text in before.values() for piece in self._cut(text)}
        old_macros = {macro.text: macro for text in before.values() for macro in outline.macros(text)}
        now = [(n, piece) for n, (name, piece) in enumerate(self.pieces) if name in before]
        new = {node for node, piece in now if piece.identity not in old}
        macros = {m.text: m for name in before for m in outline.macros(self._texts.get(name, b""))}
        either = old_macros | macros
        changed: list[Piece | Macro] = [
            *(old[identity] for identity in old.keys() - {piece.identity for _, piece in now}),
            *(either[text] for text in old_macros.keys() ^ macros.keys()),
        ]
        names = frozenset[bytes]().union(*map(self._defined_by, changed))
        users = {node for node, uses in enumerate(self._uses) if not names.isdisjoint(uses)}
        return _closure(new | users, self._defines, self._uses)

    def needed(self, roots: set[int]) -> set[int]:
        return _closure(roots, self._uses, self._defines)

    def _cut(self, text: bytes) -> list[Piece]:
        return outline.pieces(text, self._names, self._whole)

    def _defined_by(self, node: Piece | Macro) -> Names:
        if isinstance(node, Piece):
            # Kernels have names such as `flip`, which others give to variables.
            return node.defines & self._called if self.is_kernel(node) else self._with_stems(node.defines)
        return self._with_stems(frozenset({node.name})) | (node.fragments or frozenset())

    def _with_stems(self, names: Names) -> Names:
        return (
            names.union(*(self._stems[name] for name in names if name in self._stems))
            if self._stems
            else names
        )

    def _macros_leading_to(self, words: Iterable[bytes], leads: Callable[[Macro], Iterable[bytes]]) -> Names:
        """These words, and the macros that come down to one of them."""
        wanted, bodies = frozenset(words), [frozenset(leads(macro)) for macro in self._macros]
        roots = {node for node, body in enumerate(bodies) if not wanted.isdisjoint(body)}
        found = _closure(roots, [frozenset({macro.name}) for macro in self._macros], bodies)
        return wanted.union(self._macros[node].name for node in found)


def _closure(roots: set[int], outgoing: list[Names], incoming: list[Names]) -> set[int]:
    """The roots, and each node that has among its `incoming` names an `outgoing` one of a node found."""
    linking = frozenset[bytes]().union(*outgoing) if roots else frozenset()
    waiting = defaultdict(list)
    for node, names in enumerate(incoming):
        for name in names & linking:
            waiting[name].append(node)
    found, queue = set(roots), list(roots)
    for node in queue:  # which grows
        for name in outgoing[node]:
            more = [other for other in waiting.pop(name, ()) if other not in found]
            found.update(more)
            queue += more
    return found


def _stems(uses: list[Names], macros: Names) -> dict[bytes, set[bytes]]:
    """For each word that `##` could make of two others, the rarer of them, which any maker must name."""
    counts = Counter(word for words in uses for word in words)
    stems = defaultdict(set)
    for word in counts.keys() | macros:
        for cut in range(1, len(word)) if len(word) <= _LONGEST_PASTED_NAME else ():
            if word[:cut] in counts:
                for rest in (word[cut:], word[cut:].removeprefix(b"_")):
                    if rest in counts:
                        stems[word].add(min(word[:cut], rest, key=counts.__getitem__))
    return dict(stems)


def _work(kernels: list[Piece], instructions: Mapping[str, int]) -> list[float]:
    """Each one's instructions in the last build. Those that a macro names share what is left over."""
    left = {name.encode(): count for name, count in instructions.items()}
    known = [sum(left.get(name, 0) for name in piece.defines) for piece in kernels]
    for piece in kernels:
        for name in piece.defines:
            left.pop(name, None)
    share = sum(left.values()) / max(known.count(0), 1)
    return [amount or share for amount in known]
