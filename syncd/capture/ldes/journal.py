"""Stores changes to the index as quads of the relay log, where compaction preserves them."""

import json
import sys
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from syncd.capture.base import BOOKKEEPING_GRAPH
from syncd.terms import Row

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_PREDICATE = "<urn:syncd:ldes:journal>"
_MAX_LITERAL_LENGTH = 2**20

Statement = tuple[str, list[Any]]
"""The name of a write statement of the index, and a list of its parameter tuples."""


def encode_record(number: int, statements: list[Statement]) -> list[Row]:
    """Return the rows of the record `number`. Their subjects sort in the order of the journal."""
    content = json.dumps(statements, check_circular=False, separators=(",", ":")).encode()
    text = b64encode(zstd.compress(content, 1)).decode()
    return [
        (
            "A",
            f"<urn:syncd:ldes:{number:012}:{start:012}>",
            _PREDICATE,
            f'"{text[start : start + _MAX_LITERAL_LENGTH]}"',
            BOOKKEEPING_GRAPH,
        )
        for start in range(0, len(text), _MAX_LITERAL_LENGTH)
    ]


def read_records(quad_lines: Iterable[str]) -> Iterator[list[Statement]]:
    """Yield the records in the relay log's sorted `quad_lines`."""
    prefix = f"{BOOKKEEPING_GRAPH}\t<urn:syncd:ldes:"
    lines = (line.removeprefix(prefix) for line in quad_lines if line.startswith(prefix))
    for _, parts in groupby(lines, lambda line: line[: line.index(":")]):
        text = "".join(part.split('"')[1] for part in parts)
        yield json.loads(zstd.decompress(b64decode(text)))
