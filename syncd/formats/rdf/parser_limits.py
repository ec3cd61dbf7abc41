"""Rejects documents that would overflow the parser's stack.

Each check receives the input before the parser does; b"" marks the end of the input.
"""

import re
from itertools import accumulate

from syncd.formats.rdf.blocks import RdfSyntaxError

MAX_JSON_NESTING = 128

# Well above `terms.MAX_NESTING`, which is checked later, and well below the parser's stack limit.
_MAX_TRIPLE_TERM_DEPTH = 1000
_JSON_ESCAPE = re.compile(rb"\\.", re.DOTALL)
_DEPTH_CHANGE = {ord("{"): 1, ord("["): 1, ord("}"): -1, ord("]"): -1}
_NOT_STRUCTURAL = bytes(byte for byte in range(256) if byte not in b'{}[]"')


class TurtleLimits:
    """Limits nesting by counting consecutive `<<(` with no `)>>` or literal between them."""

    def __init__(self) -> None:
        self._depth = 0
        self._line = 1

    def check_chunk(self, chunk: bytes) -> None:
        """Raise `RdfSyntaxError` if the next `chunk` exceeds the nesting limit."""
        for index, segment in enumerate(chunk.split(b"<<(")):
            self._depth = 0 if b")>>" in segment or b'"' in segment else self._depth + bool(index)
            if self._depth > _MAX_TRIPLE_TERM_DEPTH:
                raise RdfSyntaxError(
                    self._line,
                    f"triple terms are nested too deeply: the limit is {_MAX_TRIPLE_TERM_DEPTH} "
                    "levels",
                    code="input-limit-exceeded",
                )
            self._line += segment.count(b"\n")


class JsonLimits:
    """Limits the nesting of arrays and objects to MAX_JSON_NESTING."""

    def __init__(self) -> None:
        self._depth = 0
        self._in_string = False
        self._backslash = b""

    def check_chunk(self, chunk: bytes) -> None:
        """Raise `RdfSyntaxError` if the next `chunk` exceeds the nesting limit."""
        text = _JSON_ESCAPE.sub(b"", self._backslash + chunk)
        self._backslash = b"\\" if text.endswith(b"\\") else b""
        # Deleting adjacent quotes leaves each bracket inside or outside a string, as it was.
        parts = text.translate(None, _NOT_STRUCTURAL).replace(b'""', b"").split(b'"')
        brackets = b"".join(parts[self._in_string :: 2])
        self._in_string ^= len(parts) % 2 == 0
        depths = list(accumulate(map(_DEPTH_CHANGE.__getitem__, brackets), initial=self._depth))
        self._depth = depths[-1]
        if max(depths) > MAX_JSON_NESTING:
            raise RdfSyntaxError(
                1,
                f"the JSON is nested deeper than the limit of {MAX_JSON_NESTING}",
                code="input-limit-exceeded",
            )
