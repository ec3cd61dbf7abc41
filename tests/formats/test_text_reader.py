import io
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from syncd.errors import DataError, Unavailable, Waiting
from syncd.formats import row_spool, transactions
from syncd.formats.patch_events import Prefix
from syncd.formats.patch_text import reader
from syncd.formats.patch_text.reader import TORN_ROW, read_text
from syncd.formats.registry import read_events
from syncd.formats.transactions import EndOfInputMode, read_transactions
from syncd.operations.conversion import write_update
from syncd.terms import MAX_NESTING, XSD, unescape
from tests.patch_events import assemble_events, flatten_events, split_chunks
from tests.support import G, P, S, build_patch, format_integer


def parse_transactions(text, ending=EndOfInputMode.QUIET):
    data = text if isinstance(text, bytes) else text.encode()
    parsed = read_transactions(read_text([data]), "test", ending)
    return [transaction for transaction in parsed if transaction.end is not None]


def parse_object(token):
    (transaction,) = parse_transactions(f"A {S} {P} {token} .\n")
    assert not transaction.bad_rows
    return transaction.rows[0][3]


@pytest.mark.parametrize(
    ("token", "canonical"),
    [
        ("01", format_integer("01")),
        ("+1", format_integer("+1")),
        (".5", f'".5"^^<{XSD}decimal>'),
        ("1.e3", f'"1.e3"^^<{XSD}double>'),
        ("true", f'"true"^^<{XSD}boolean>'),
        (f'"x"^^<{XSD}string>', '"x"'),
        ("'it\\'s \"so\"'", '"it\'s \\"so\\""'),
        ('"""two\nlines"""', '"two\\nlines"'),
        ("'''a ' b'''", '"a \' b"'),
        ('"\\u00e9\\U0001F600\\u{1F600}"', '"é😀😀"'),
        ('"C:\\\\u0041"', '"C:\\\\u0041"'),
        ('"tab\there"', '"tab\\there"'),
        ('"x" @EN-gb', '"x"@en-gb'),
        ('"x"@ar--rtl', '"x"@ar--rtl'),
        ('"1" ^^ <urn:t>', '"1"^^<urn:t>'),
        ('"x" # "y"\n@EN', '"x"@en'),
        ('"x"^^<urn:"@en>', '"x"^^<urn:\\u0022@en>'),
        ('""""a" b"""@EN', '"\\"a\\" b"@en'),
        ('""""""', '""'),
        ("_:b1", "<_:b1>"),
        ("_:a.b", "<_:a.b>"),
        ("<_:a/b\\u0020c>", "<_:a/b\\u0020c>"),
        ("<urn:\\u0061|b>", "<urn:a\\u007Cb>"),
        (f"<< _:b {P} 1 >>", f"<<( <_:b> {P} {format_integer(1)} )>>"),
        (f"<<({S}{P}<<({S} {P} 'x')>>)>>", f'<<( {S} {P} <<( {S} {P} "x" )>> )>>'),
    ],
)
def test_terms_become_canonical(token, canonical):
    assert parse_object(token) == canonical


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("A <s> P 1", "relative IRI"),
        ("A <urn:a b> P 1", "has a space"),
        ("A <urn:a\\u003E> P 1", "cannot contain '>'"),
        ("A ex:s P 1", "prefixed name"),
        ('A S P "1"^^xsd:int', "full IRI"),
        ("A S P ?x", "expected a term"),
        ("A S P ANY", "expected a term"),
        ("A S P 0x1F", "expected a term"),
        ('A "s" P 1', "literal cannot be a subject"),
        ("A S _:p 1", "predicate must be an IRI"),
        ("A S P 1 2", "graph name"),
        ("A S P 1 <urn:x-arq:UnionGraph>", "union graph"),
        ("A S P 1 G G", "ends the row"),
        ('A S P "\\uD83D\\uDE00"', "not a Unicode scalar value"),
        ('A S P "\\u12"', "not a valid escape"),
        ('A S P "\\U00110000"', "not a Unicode scalar value"),
        ('A S P "\\x41"', "not a valid escape"),
        ('A S P "\\\\\\東"', "not a valid escape"),
        ('A S P "\\q"', "not a valid escape"),
        ('A S P "open', "not closed"),
        ('A S P "x"@en--up', "ltr or rtl"),
        ("A S P <<( S P 1 >>", "ends the triple term"),
        ("S P 1", "unknown row code"),
    ],
)
def test_invalid_row_is_reported_and_parsing_resumes(row, cause):
    (transaction,) = parse_transactions(build_patch(f"[A S P 1 / {row} / A S P 2]"))
    (failure,) = transaction.bad_rows
    assert cause in failure.cause and failure.line == 3
    assert [row[3] for row in transaction.rows] == [format_integer(1), format_integer(2)]


def test_invalid_utf8_is_a_parse_failure():
    (transaction,) = parse_transactions(b'TX .\nA <urn:s> <urn:p> "caf\xe9" .\nTC .\n')
    assert "UTF-8" in transaction.bad_rows[0].cause and not transaction.rows


def test_long_string_in_invalid_row_is_not_parsed_as_rows():
    text = f'TX .\nA <bad> {P} """\nA {S} {P} 1 .\nTC .\n""" .\nTC .\n'
    (transaction,) = parse_transactions(text)
    assert not transaction.rows and len(transaction.bad_rows) == 1


def test_whitespace_and_comments_are_ignored():
    text = f"\ufeff# note\r\nTB.\tA {S}\n {P} # why\n 1. D {S} {P} 2 {G}.\r\n\r\n  TC ."
    (transaction,) = parse_transactions(text)
    assert transaction.rows == [
        ("A", S, P, format_integer(1), ""),
        ("D", S, P, format_integer(2), G),
    ]
    assert transaction.end == len(text.encode())


def test_header_and_prefix_variants_are_parsed():
    (transaction,) = parse_transactions(
        'H ID <uuid:2> .\nH previous <uuid:1>\nTX .\nH "note" "x" .\nPA "a" "urn:a" <urn:g> .\n'
        'PA b <urn:b> .\nPD "a" <urn:g> .\nPD b <urn:b> .\nTC .\n'
    )
    assert transaction.headers == {"id": "<uuid:2>", "prev": "<uuid:1>", "note": '"x"'}
    assert transaction.prefixes == [
        Prefix(G, "a", "urn:a"),
        Prefix("", "b", "urn:b"),
        Prefix(G, "a", None),
        Prefix("", "b", None),
    ]


def test_stray_markers_are_logged_with_their_lines(caplog):
    parsed = parse_transactions(build_patch("TX / A S P 1 / TA / TA / TC / [A S P 2]"))
    assert [transaction.aborted for transaction in parsed] == [True, False]
    assert [record.fields["line"] for record in caplog.records] == [4, 5]


def test_rows_outside_a_transaction_end_at_a_header_a_begin_or_the_end():
    text = build_patch("A S P 1 / H id <urn:1> / A S P 2 / [A S P 3] A S P 4")
    assert [len(transaction.rows) for transaction in parse_transactions(text)] == [1, 1, 1, 1]
    with pytest.raises(Waiting):
        parse_transactions(text, EndOfInputMode.GROWING)
    assert parse_transactions(build_patch("A S P 1 / TA"))[0].structural_error


def test_torn_write_invalidates_only_one_transaction():
    after = "H id <uuid:2> .\nTX .\nA <urn:s> <urn:p> 2 .\nTC .\n"
    torn, complete = parse_transactions(f'TX .\nA {S} {P} "cut{after}')
    assert torn.structural_error.cause == TORN_ROW and not complete.structural_error
    unfinished, complete = parse_transactions(f"TX .\nA {S} {P} 1 .\n{after}")
    assert "TX inside" in unfinished.structural_error.cause and complete.headers == {
        "id": "<uuid:2>"
    }


def test_every_truncation_of_a_valid_patch_raises_waiting():
    data = (
        f"H id <uuid:1> .\nTX .\nA _:a.b {P} 1.5e3 .\nA {S} {P} '''é\n😀'''@en-GB {G} .\n"
        f'A {S} {P} <<( {S} {P} "\\u00e9"^^<urn:t> )>> . # c\nPA "a" <urn:a> .\nTC .'
    ).encode()
    for length in range(1, len(data)):
        parsed = []
        with pytest.raises(Waiting):
            parsed += read_transactions(read_text([data[:length]]), "test", EndOfInputMode.QUIET)
        assert not parsed, data[:length]


def test_a_datatype_may_follow_in_the_next_chunk():
    ((kind, rows, *_),) = read_text([b'A <urn:s> <urn:p> "x"^^\n', b"<urn:t> ."])
    assert (kind, rows[0][3]) == ("ROWS", '"x"^^<urn:t>')


def test_nesting_is_limited():
    def build_nested_term(depth):
        return f"<<( {S} {P} " * depth + "1" + " )>>" * depth

    assert parse_object(build_nested_term(MAX_NESTING)).count("<<(") == MAX_NESTING
    assert (
        "nest deeper"
        in parse_transactions(f"A {S} {P} {build_nested_term(50_000)} .\n")[0].bad_rows[0].cause
    )


def test_an_endless_row_is_refused_at_the_limit(monkeypatch):
    monkeypatch.setattr(reader, "MAX_ROW_SIZE", 2**20)

    def generate_endless_row():
        yield b'TX .\nA <urn:s> <urn:p> "'
        while True:
            yield b"word " * 10_000

    first = next(read_transactions(read_text(generate_endless_row()), "test", EndOfInputMode.QUIET))
    assert "longer than the limit" in first.structural_error.cause


def test_an_endless_transaction_is_refused_at_the_limit(monkeypatch):
    monkeypatch.setattr(transactions, "MAX_TRANSACTION_ROWS", 5000)
    endless_chunks = iter(lambda: b"A <urn:s> <urn:p> 1 .\n" * 100, None)
    first = next(read_transactions(read_text(endless_chunks), "test", EndOfInputMode.QUIET))
    assert "larger than the limit" in first.structural_error.cause


PIECES = [
    *(S, P, G, "<urn:é>", "<rel>", "<_:b>", "<_:>", "_:b", "_:b.", "<urn:x-arq:DefaultGraph>"),
    *('"x"', '""', '"é"', '"\\n"', '"\\u0041"', '"\\uD800"', "'x'", '"""x\n"""', '"\x7f"', '"a" "'),
    *('"x"@en', '"x"@en-GB', '"x"@en--ltr', '"x"@en--up', '"x"@', f'"x"^^<{XSD}string>'),
    *("<urn:\\u0061>", "<_:\\u0061>", "<urn:a|b>", "<urn:x-arq:UnionGraph>", "<https:a>"),
    *('"""\nTC .\n"""', "'" * 3 + "a b" + "'" * 3 + "@EN", f'<<( {S} {P} """a b""" )>>'),
    *(
        "_:a-é.b",
        "_:a..b",
        "_:é",
        '"x"^^<urn:t>',
        '"x"^^<_:t>',
        "1",
        "-1.5",
        "1.",
        ".5",
        "1e3",
        "true",
        "truest",
    ),
    *(
        f'<<( {S} {P} "x" )>>',
        f"<<( <_:b> {P} 1 )>>",
        f"<<( _:b {P} 'a b'@EN )>>",
        "<<(",
        ")>>",
        "#",
        ".",
        "TC",
        "\udcff",
    ),
]
gaps = st.sampled_from([" "] * 8 + ["", "\t", "  ", "\n", "\r\n", "\xa0"])
pieces = st.sampled_from(PIECES)
data_rows = st.tuples(
    st.sampled_from(["A", "D", " A"]),
    gaps,
    st.just(S) | pieces,
    gaps,
    st.just(P) | st.just(P) | pieces,
    gaps,
    pieces,
    gaps,
    st.just("") | st.just(G) | pieces,
    st.sampled_from([" .\n"] * 5 + [".\n", " .\r\n", " . ", " . # c\n", "\n", " .\r", ".#.\n"]),
).map("".join)
OTHER_ROWS = [
    *("TX .\n", "TC .\n", "TA.\n", "Z .", "H id <urn:1> .\n", "\n", "# x\n", "TC\t. \r\n", "TC .5"),
    *("H prev <urn:0> .\r\n", "H previous <urn:0> .\n", 'H note "a.b"@en . ', "H true <a:b> .\n"),
    *('H timestamp "1"^^<urn:t> .\n', 'PA "a" "urn:a" .\n', 'PA "" <urn:a> .\n', 'PA "a" "" .\n'),
]
other_rows = st.sampled_from(OTHER_ROWS)


@pytest.mark.slow
@settings(max_examples=400)
@given(st.lists(data_rows | other_rows, max_size=8), st.integers(1, 60))
def test_fast_path_tokenizer_and_any_chunking_agree(rows, size):
    data = "".join(rows).encode(errors="surrogateescape")
    expected = flatten_events(read_text([data], fast=False))
    assert flatten_events(read_text([data])) == expected
    assert flatten_events(read_text(split_chunks(data, size))) == expected


@pytest.mark.parametrize("size", [7, 150, 10_000])
def test_patch_boundaries_have_the_lines_and_offsets_of_the_tokenizer(size):
    timestamp = (
        'H timestamp "2026-01-01T00:00:00Z"^^<http://www.w3.org/2001/XMLSchema#dateTime> .\n'
    )
    previous = "H prev <uuid:0> .\n"
    data = "".join(
        f'H id <uuid:1> .\n{headers}TX .\nA <urn:s> <urn:p> "\u00e9" .\nTC .\n'
        for headers in ("", previous, timestamp, previous + timestamp, timestamp + previous)
    ).encode()
    chunks = [data[start : start + size] for start in range(0, len(data), size)]
    assert list(read_text(chunks)) == list(read_text([data], fast=False))


def generate_log(rng):
    """Return mostly well-formed patches, with some irregular or invalid rows."""
    rows = []
    for _ in range(rng.randrange(1, 5)):
        headers = ["H id <urn:1> .\n", "H prev <urn:0> .\n", 'H timestamp "1" .\n']
        rows += [header for header in headers if rng.random() < 0.5] + ["TX .\n"]
        for _ in range(rng.randrange(4)):
            row_terms = [rng.choice(PIECES) if rng.random() < 0.1 else t for t in (S, P, S, G)]
            rows.append(f"{rng.choice('AD')} {' '.join(row_terms)} .\n")
        rows.append("TC .\n")
    for _ in range(rng.randrange(4)):
        rows.insert(rng.randrange(len(rows) + 1), rng.choice(OTHER_ROWS))
    line_end = rng.choice(["\n"] * 5 + ["\r\n", "\n\n", " # é.\n", "\r"])
    return "".join(rows).replace("\n", line_end).encode(errors="surrogateescape")


def test_assembled_transactions_equal_those_of_the_tokenizer():
    rng, assembled_count = random.Random(1), 0
    for _ in range(1500):
        data = generate_log(rng)
        chunks = split_chunks(data, rng.choice([rng.randrange(1, 300), len(data)]))
        events = list(read_text([data], fast=False))
        assert flatten_events(read_text(chunks)) == flatten_events(events), data
        assembled_events = list(read_events(chunks, assemble=True))
        assembled_count += sum(kind == "TRANSACTIONS" for kind, *_ in assembled_events)
        assert assemble_events(assembled_events) == assemble_events(events), data
    assert assembled_count > 300


def convert_to_update(events):
    output = io.StringIO()
    try:
        write_update(events, "test", output, "urn:b:")
    except (DataError, Waiting) as error:
        return output.getvalue(), error.what, error.code == "invalid-row" and error.where
    return output.getvalue()


def test_committed_rows_give_the_same_update_as_the_tokenizer():
    rng, committed_count = random.Random(2), 0
    for _ in range(1000):
        data = generate_log(rng)
        chunks = split_chunks(data, rng.choice([rng.randrange(1, 300), len(data)]))
        events = list(read_events(chunks, assemble=True, rows_only=True))
        committed_count += sum(kind == "COMMITTED" for kind, *_ in events)
        assert convert_to_update(events) == convert_to_update(read_text([data], fast=False)), data
    assert committed_count > 100


def test_fast_path_rejects_the_same_iri_characters_as_the_tokenizer():
    for char in [*map(chr, range(129)), "\ufffe"]:
        data = f"A <https:a{char}b> {P} {S} .\n".encode()
        assert list(read_text([data])) == list(read_text([data], fast=False))


def test_standard_escapes_are_decoded_like_the_others():
    rng = random.Random(1)
    parts = [*"uUxN0é東😀\n\x80", *(f"\\{letter}" for letter in "tbnrf\"'\\")]
    parts += ["\\u00e9", "\\uD7FF", "\\ue000", "\\U0001F600", "\\U0010FFFF", "\\U00000041"]
    for _ in range(2000):
        text = "".join(rng.choices(parts, k=5))
        # The escape with braces is not standard, so it selects the general decoder.
        assert unescape(text) + "A" == unescape(text + "\\u{41}")


@pytest.mark.parametrize("fast", [True, False])
def test_implicit_transaction_starts_on_the_line_of_its_first_row(fast):
    content = b"TX .\nTC .\n" + b"A <urn:s> <urn:p> <urn:o> .\n" * 5
    transactions = read_transactions(read_text([content], fast=fast), "a", EndOfInputMode.CLOSED)
    assert [(item.line, item.end_line) for item in transactions] == [(1, 2), (3, 7)]


def test_closing_a_row_spool_after_a_failed_write_raises_no_second_error(monkeypatch):
    with open("/dev/full", "w+b") as file:
        monkeypatch.setattr(row_spool, "TemporaryFile", lambda: file)
        spool = row_spool.RowSpool("a, line 1")
        with pytest.raises(Unavailable, match="cannot write a large transaction"):
            spool.write_rows([("A", "<urn:s>", "<urn:p>", "<urn:o>", "")])
        spool.close()
        assert file.closed
