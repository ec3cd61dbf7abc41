import gzip
import io
import random

import pytest

from syncd import DataError, RDFChangesWriterBinary, Waiting, terms
from syncd.formats.patch_thrift import reader
from syncd.formats.patch_thrift.reader import read_binary
from syncd.formats.patch_thrift.schema import MAX_NESTING
from syncd.formats.registry import read_events
from tests.patch_events import flatten_events, split_chunks
from tests.patches import Generator, record_events, serialize_events
from tests.support import G, P, S, format_integer, read_integer_objects, run_cli

TX, TC = b"e\0\0", b"e\2\0"
SUBJECT_AND_PREDICATE = bytes.fromhex("2c 1c1c1803653a730000 1c1c1803653a700000")
ROW = SUBJECT_AND_PREDICATE + bytes.fromhex("1c3c1801780000 00 00")


def encode_row(term):
    return SUBJECT_AND_PREDICATE + b"\x1c" + term + b"\0\0\0"


def encode_transaction(*values):
    return serialize_events(
        [("TX",), *[("A", S, P, format_integer(n), G) for n in values], ("TC",)], "binary"
    )


def test_encoding_matches_jena():
    events = [("TX",), ("A", "<e:s>", "<e:p>", '"x"', ""), ("TC",), ("TX",), ("TA",), ("Z",)]
    assert serialize_events(events, "binary") == TX + ROW + TC + TX + b"e\4\0e\6\0"


@pytest.mark.parametrize("syntax", ["text", "binary"])
def test_events_round_trip(syntax):
    events = Generator(1).generate_events(100)
    assert record_events(serialize_events(events, syntax)) == events


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_events_are_independent_of_chunk_size(size):
    data = serialize_events(Generator(2).generate_events(5), "binary")
    assert flatten_events(read_events(split_chunks(data, size))) == flatten_events(
        read_events([data])
    )


def test_reading_resumes_at_any_events_offset():
    data = serialize_events(Generator(3).generate_events(5), "binary")
    events = list(read_binary([data]))
    assert events[-1][3] == len(data)
    for index, (_, _, number, offset) in enumerate(events, 1):
        assert list(read_events([data[offset:]], offset, number)) == events[index:]


def test_truncation_at_any_offset_is_detected():
    events = Generator(4).generate_events(2, rows=3)
    ends = {len(serialize_events(events[:count], "binary")) for count in range(len(events) + 1)}
    data = serialize_events(events, "binary")
    for length in range(1, len(data)):
        read_events_list = list(read_binary([data[:length]]))
        assert (read_events_list[-1][0] == "CUT") == (length not in ends)
        assert read_events_list[-1][3] == length
        assert "BAD" not in [event[0] for event in read_events_list]


@pytest.mark.parametrize(
    ("term", "cause"),
    [
        (b"\x3c\x18\x01\xff\0", "not valid UTF-8"),
        (b"\x1c\x18\x01x\0", "relative IRI"),
        (b"\x1c\x18\x04e:a>\0", "cannot contain"),
        (b"\x1c\0", "required string field"),
        (b"\x2c\x18\0\0", "label is empty"),
        (b"\x3c\x18\x01x\x18\x02e!\0", "not a language tag"),
        (b"\x3c\x18\x01x\x3c\x18\x01a\x18\x01b\0\0", "full IRI"),
        (b"\xa6\x02", "a term must be"),
        (b"\x6c\0", "a term must be"),
    ],
)
def test_invalid_term_rejects_only_its_row(term, cause):
    events = list(read_binary([TX + encode_row(term) + ROW + TC]))
    assert [event[0] for event in events] == ["TX", "BAD", "ROWS", "TC"]
    failure = events[1][1]
    assert cause in failure.cause
    assert (failure.line, failure.structural) == (2, False)


def test_jena_default_graph_is_mapped_and_union_graph_is_rejected():
    default, union = terms.DEFAULT_GRAPHS[0], terms.UNION_GRAPH
    assert record_events(serialize_events([("A", S, P, S, default)], "binary")) == [
        ("A", S, P, S, "")
    ]
    with pytest.raises(DataError, match="union graph"):
        record_events(serialize_events([("A", S, P, S, union)], "binary"))


@pytest.mark.parametrize(
    "corrupt_bytes",
    [
        b"\0" * 100,
        b"\xff" * 100,
        b"e\x08\0",
        b"TC .\n" * 20,
        ROW[:-1] + b"\x45\x02\0",  # Both an add and a TC.
        b"\x1c\x18\xff\xff\xff\xff\x07",  # A string of 2 GiB.
        b"\x79\xf3\xff\xff\xff\xff\x07",  # A list of as many bytes.
        b"\x7c" * 100_000,
    ],
    ids=range(8),
)
def test_parsing_stops_at_corrupt_bytes(corrupt_bytes):
    data = TX + corrupt_bytes + TC + TX + ROW + TC
    begin, failure, truncation = read_binary([data])
    assert (begin[0], failure[0], truncation[0], truncation[3]) == ("TX", "BAD", "CUT", len(data))
    assert failure[1].structural


def test_corrupt_input_yields_events_without_raising():
    rng, data = (
        random.Random(1),
        serialize_events(Generator(5).generate_events(3, rows=3), "binary"),
    )
    failure_count = 0
    for _ in range(1500):
        corrupted = bytearray(data)
        for _ in range(rng.randint(1, 3)):
            corrupted[rng.randrange(len(data))] = rng.randrange(256)
        events = list(read_binary([bytes(corrupted)]))
        assert events[-1][3] == len(data)
        assert flatten_events(events) == flatten_events(read_binary([bytes(corrupted)], fast=False))
        failure_count += any(event[0] in ("BAD", "CUT") for event in events)
    assert failure_count > 1000


def test_matched_rows_equal_decoded_rows():
    texts = [
        "",
        "a(b",
        "\0",
        "a\0\0\x1c",
        "\x18\x02en",
        "é\n",
        *("x" * n for n in (127, 128, 2**14)),
    ]
    suffixes = [{}, {"language": "en"}, {"datatype": P}, {"language": "ar", "direction": "rtl"}]
    values = [terms.format_literal(text, **suffix) for text in texts for suffix in suffixes]
    nodes = [terms.format_blank_node(text) for text in texts[1:]] + [f"<e:{'x' * 200}>"]
    events = [("A", S, P, value, "") for value in values] + [("D", n, P, n, n) for n in nodes]
    events += Generator(6).generate_events(20)
    data = serialize_events(events, "binary")
    assert record_events(data) == events
    assert flatten_events(read_binary([data])) == flatten_events(read_binary([data], fast=False))


def test_the_size_of_a_row_is_limited(monkeypatch):
    monkeypatch.setattr(reader, "MAX_ROW_SIZE", 2**18)
    long_iri = terms.format_iri("e:" + "x" * 200_000)
    valid_row, too_long = (
        serialize_events([("A", s, P, long_iri, "")], "binary") for s in (S, long_iri)
    )
    assert [e[0] for e in read_binary(split_chunks(valid_row, 999))] == ["ROWS"]
    assert "longer than the limit" in next(read_binary(split_chunks(too_long, 999)))[1].cause


def test_nesting_is_limited():
    term = '"x"'
    for _ in range(MAX_NESTING):
        term = terms.format_triple_term(S, P, term)
    events = [("A", S, P, term, "")]
    assert record_events(serialize_events(events, "binary")) == events
    with pytest.raises(DataError, match="nest deeper"):
        RDFChangesWriterBinary(io.BytesIO()).rows(
            [("A", S, P, terms.format_triple_term(S, P, term), "")]
        )
    with pytest.raises(DataError, match="nest deeper"):
        record_events(b"\x2c\x1c" + b"\x9c\x1c" * 10_000)


def test_truncated_file_raises_waiting():
    with pytest.raises(Waiting, match="ends inside a row"):
        record_events(encode_transaction(1)[:-5])


def test_sync_follows_binary_files_as_they_grow(log, store):
    (log / "1.trp.gz").write_bytes(gzip.compress(encode_transaction(1)))
    data = encode_transaction(2) + encode_transaction(3)
    for length, code, expected in [(1, 75, [1]), (-4, 75, [1, 2]), (None, 0, [1, 2, 3])]:
        (log / "2.trp").write_bytes(data[:length])
        assert run_cli("sync", log, "--to", store).code == code
        assert read_integer_objects(store) == expected


def test_sync_reads_binary_from_standard_input(store):
    assert run_cli("sync", "-", "--to", store, stdin=encode_transaction(1, 2)).code == 0
    assert read_integer_objects(store) == [1, 2]


def test_corrupt_file_halts_and_can_be_skipped(log, store):
    (log / "1.trp").write_bytes(encode_transaction(1) + TX + b"\xff" * 9 + encode_transaction(2))
    (log / "2.trp").write_bytes(encode_transaction(3))
    halted = run_cli("sync", log, "--to", store)
    assert (halted.code, read_integer_objects(store)) == (65, [1])
    position = halted.err.split("--at ")[1].split()[0]
    assert run_cli("skip", log, "--to", store, "--at", position).code == 0
    assert run_cli("sync", log, "--to", store).code == 0
    assert read_integer_objects(store) == [1, 3]
