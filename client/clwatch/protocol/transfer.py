"""Moving blobs in bounded pieces, in either direction. The receiver asks, and checks every hash."""

import hashlib
import io
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from clwatch.protocol import limits
from clwatch.protocol.codec import ProtocolError
from clwatch.protocol.messages import Piece, Pieces, Want

_WANT_AT_ONCE = 2000
_AHEAD_BYTES = 256 * 1024
_PROMPT_SECONDS = 0.25

Read = Callable[[str], bytes | None]


def ahead(blobs: Iterable[str], read: Read) -> tuple[bytes, ...]:
    """As much as is worth sending unasked."""
    contents, room = [], _AHEAD_BYTES
    for content in filter(None, map(read, blobs)):
        if (room := room - len(content)) < 0:
            break
        contents.append(content)
    return tuple(contents)


class Sender:
    def __init__(self, read: Read) -> None:
        self._read = read
        self._begun: dict[str, bytes] = {}  # so that a blob of many pieces is read once

    def answer(self, want: Want) -> Pieces:
        pieces, gone = [], []
        begun, self._begun = self._begun, {}
        offset, room = want.offset, limits.CHUNK_BYTES * min(max(want.chunks, 1), limits.CHUNKS)
        for blob in want.blobs[:_WANT_AT_ONCE]:
            content = begun.get(blob) or self._read(blob)
            if content is None:
                gone.append(blob)
            else:
                pieces.append(Piece(blob, len(content), content[offset : offset + room]))
                if offset + room < len(content):
                    self._begun = {blob: content}
                if (room := room - len(pieces[-1].data)) == 0:
                    break
            offset = 0
        return Pieces(tuple(pieces), tuple(gone))


class Receiver:
    """Keeps at most one `Want` unanswered, and asks for more at once while the line proves fast."""

    def __init__(self, largest: int) -> None:
        self._largest = largest
        self.lacking: dict[str, None] = {}
        # Of the first in `lacking`. It is hashed as it comes, so that its last piece takes no longer than any.
        self._begun, self._hash = io.BytesIO(), hashlib.sha256()
        self._asked: tuple[str, ...] = ()
        self._asked_at, self._chunks = 0.0, 1

    def need(self, blobs: Iterable[str]) -> None:
        self.lacking.update(dict.fromkeys(blobs))

    def next_want(self) -> Want | None:
        if self._asked or not self.lacking:
            return None
        self._asked, self._asked_at = tuple(islice(self.lacking, _WANT_AT_ONCE)), time.monotonic()
        return Want(self._asked, self._begun.tell(), self._chunks)

    def receive(self, answer: Pieces) -> Iterator[tuple[str, bytes | None]]:
        """Each blob that is now whole, or None for one that the sender no longer has."""
        asked, self._asked = self._asked, ()
        gone, pieces = set(answer.gone), {piece.blob: piece for piece in answer.pieces}
        if not asked or not (asked[0] in gone or asked[0] in pieces):
            raise ProtocolError("file content came that was not asked for")
        if time.monotonic() - self._asked_at > _PROMPT_SECONDS:
            self._chunks = 1
        elif sum(len(piece.data) for piece in answer.pieces) >= self._chunks * limits.CHUNK_BYTES:
            self._chunks = min(2 * self._chunks, limits.CHUNKS)
        for blob in asked:
            content = None
            if piece := pieces.get(blob):
                self._begun.write(piece.data)
                self._hash.update(piece.data)
                if piece.size > self._largest:
                    raise ProtocolError(
                        f"a file is larger than the limit of {self._largest // limits.MIB} MiB"
                    )
                if piece.data and self._begun.tell() < piece.size:
                    return
                if self._hash.hexdigest() != blob:
                    raise ProtocolError("a file's content does not match its hash")
                content = self._begun.getvalue()
            elif blob not in gone:
                return
            self._begun, self._hash = io.BytesIO(), hashlib.sha256()
            del self.lacking[blob]
            yield blob, content
