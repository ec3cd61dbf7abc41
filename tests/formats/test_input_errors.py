"""Errors name their true cause, and an oversized transaction is refused in bounded memory."""

import gzip

import pytest

from syncd.errors import DataError
from syncd.formats import row_spool, transactions
from syncd.formats.patch_text.reader import read_text
from syncd.formats.transactions import EndOfInputMode, read_transactions
from tests.support import P, S, build_patch, format_integer, run_cli

PATCH = build_patch("[A S P 1]").encode()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\0" * 5000 + PATCH, "copytruncate"),
        (gzip.compress(PATCH, mtime=0), "with .gz"),
        (b"(\xb5/\xfd\x04X\x01", "with .zst"),
        (b"PK\x03\x04\x14\0\n", "with .zip"),
        (PATCH.decode().encode("utf-16"), "UTF-16"),
        (b"@prefix u: <urn:> .\n", "end in .ttl"),
        (b'<?xml version="1.0"?>\n', "XML or JSON"),
        (b'{"@id": "urn:s"}\n', "XML or JSON"),
        (PATCH.removesuffix(b" .\n") + b"\n", "has no terminating '.'"),
        (f"A {S} {P} 1".encode(), "has no terminating '.'"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_patch_error_names_its_cause(content, cause):
    result = run_cli("convert", "-", "--format", "update", stdin=content)
    assert result.code in (65, 75) and not result.out
    assert cause in result.err and "inside a transaction" not in result.err


def read_numbered_rows(*row_counts, ending="TC"):
    def generate_lines():
        for row_count in row_counts:
            yield b"TX .\n"
            yield from (f"A {S} {P} {number} .\n".encode() for number in range(row_count))
            yield f"{ending} .\n".encode()

    return read_transactions(read_text(generate_lines()), "test", EndOfInputMode.QUIET)


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(transactions, "_SPOOL_BATCH_ROWS", 10)
    monkeypatch.setattr(transactions, "MAX_TRANSACTION_ROWS", 100)


def test_spooled_rows_keep_their_order(small_limits):
    objects = [[row[3] for row in entry.rows] for entry in read_numbered_rows(95, 3, 25)]
    assert objects == [list(map(format_integer, range(count))) for count in (95, 3, 25)]


def test_oversized_transaction_is_never_held_in_memory(small_limits):
    reports = [(len(entry.rows), entry.structural_error) for entry in read_numbered_rows(500, 15)]
    assert [(row_count <= 10, bool(error)) for row_count, error in reports] == [
        (True, True),
        (True, True),
        (False, False),
    ]


def test_memory_exhaustion_is_a_data_error(small_limits, monkeypatch):
    def exhaust_memory(_):
        raise MemoryError

    monkeypatch.setattr(row_spool, "unpack_block", exhaust_memory)
    with pytest.raises(DataError, match="transaction-out-of-memory"):
        list(read_numbered_rows(50))
