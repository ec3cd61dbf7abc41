"""Random logs of colliding literals on every store, against a plain set."""

import random
import shutil

import pytest

from tests.stores.literal_oracle import format_term, get_identity, parse_value, read_forms

MERGED_EVERYWHERE = [
    ["7^integer", "07^integer", "+7^integer"],
    ["8^int", "008^int"],
    ["false^boolean", "0^boolean"],
    ["2.5^double", "2.5E0^double", "25e-1^double", "2.50^double"],
    ["1.1^float", "1.10^float", "1.1E0^float"],
    ["2024-05-06T07:08:09.5Z^dateTime", "2024-05-06T07:08:09.500Z^dateTime"],
]
"""Every store that merges anything merges these, so a log may delete a form that it never added."""

MERGED_SOMEWHERE = [
    ["1^integer", "01^integer", "1^int", "1^long", "1.0^decimal", "true^boolean", "1.0E0^double"],
    ["1.5^decimal", "1.50^decimal", "+01.5^decimal", "1.5^double", "1.5^float"],
    ["5^integer", "5.0^decimal", "5^decimal", "5.00^decimal"],
    ["9007199254740993^integer", "9007199254740993^long", "9007199254740992^integer"],
    ["2019^gYear", "2019-01^gYearMonth", "2019-01-01^date"],
    [
        "2024-01-01T10:00:00Z^dateTime",
        "2024-01-01T10:00:00+00:00^dateTime",
        "2024-01-01T10:00:00.000Z^dateTime",
        "2024-01-01T11:00:00+01:00^dateTime",
        "2024-01-01T10:00:01Z^dateTime",
    ],
    ['<b class="a">x</b> é^XMLLiteral', "<b  class='a'>x</b> é^XMLLiteral"],
    ["POINT(4.1 50.1)^wktLiteral", "Point(4.1 50.1)^wktLiteral", "POINT(4.10 50.1)^wktLiteral"],
    ["LINESTRING(1 2,3 4)^wktLiteral", "LINESTRING(1 2, 3 4)^wktLiteral"],
    ['1 " \\u0041 😀^string', "urn:x^anyURI", "^string"],
]


class ExpectedData:
    """A value stays until its last form is deleted, or a form that was not added is."""

    def __init__(self, merges_values):
        self.triples = set()
        self._merges_values = merges_values
        self._added = set()

    def apply_transaction(self, rows):
        last_ops = {triple: op for op, triple in rows}
        self._added |= {triple for op, triple in rows if op == "A" and last_ops[triple] == "D"}
        for triple in (triple for triple, op in last_ops.items() if op == "D"):
            if triple not in self._added and self._merges_values:
                self.triples -= {t for t in self.triples if get_value(t) == get_value(triple)}
                self._added -= {t for t in self._added if get_value(t) == get_value(triple)}
            self.triples.discard(triple)
        self.triples |= {triple for triple, op in last_ops.items() if op == "A"}
        values = set(map(get_value, self.triples))
        self._added = {t for t in self._added | self.triples if get_value(t) in values}


def get_value(triple):
    return *triple[:2], parse_value(triple[2])


def generate_row(rng, expected):
    group_index = rng.randrange(len(groups := MERGED_EVERYWHERE + MERGED_SOMEWHERE))
    triple = (f"urn:s{rng.randrange(2)}", f"urn:p{group_index}", rng.choice(groups[group_index]))
    if rng.random() < 0.5:
        return "A", triple
    if group_index < len(MERGED_EVERYWHERE):
        return "D", triple
    present = sorted(t for t in expected.triples if t[:2] == triple[:2])
    return ("D", rng.choice(present)) if present else ("A", triple)


def assert_store_matches(replica, expected):
    stored = read_forms(replica)
    assert set(map(get_value, stored)) == set(map(get_value, expected.triples))
    stored_terms, expected_terms = (
        {(s, p, get_identity(form, replica.kind)) for s, p, form in triples}
        for triples in (stored, expected.triples)
    )
    if replica.kind == "virtuoso":  # It keeps one term for each value.
        assert stored_terms <= expected_terms
    else:
        assert stored_terms == expected_terms


@pytest.mark.parametrize("seed", range(2))
def test_store_equals_a_plain_set(replica, state_home, seed):
    rng, expected = random.Random(seed), ExpectedData(replica.kind != "rdf4j")
    for _ in range(6):
        lines = []
        for _ in range(rng.randint(1, 8)):
            rows = [generate_row(rng, expected) for _ in range(rng.choice([1, 5, 60]))]
            expected.apply_transaction(rows)
            quads = (f"{op} <{s}> <{p}> {format_term(o)} <urn:g> ." for op, (s, p, o) in rows)
            lines += ["TX .", *quads, "TC ."]
        file_number = len(list(replica.log.iterdir())) + 1
        (replica.log / f"patch-{file_number}.rdfp").write_text("\n".join(lines) + "\n")
        if rng.random() < 0.5:
            shutil.rmtree(state_home, ignore_errors=True)
        replica.sync("--batch-size", rng.choice([1, 20, 10_000]))
        assert_store_matches(replica, expected)
    result = replica.run("verify")
    assert result.code == 0, result.out + result.err
