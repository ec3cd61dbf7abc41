"""`VersionObjectCreator` outside a pipeline."""

import re
from datetime import UTC, datetime

import pyoxigraph
import pytest
from rdflib import Dataset, Graph, URIRef
from rdflib.compare import isomorphic
from rdflib.graph import DATASET_DEFAULT_GRAPH_ID

from syncd import RDFChangesApply, VersionObjectCreator
from syncd.changes.transactional import TransactionalChanges
from syncd.errors import ConfigError, Refused
from syncd.terms import XSD
from syncd.transforms.base import TransactionContext
from syncd.transforms.versioning.version_index import MemoryIndex
from syncd.transforms.versioning.version_iris import is_version
from tests.transforms.helpers import GENERATED_AT, TYPE, VERSION_OF, build_date

NOW = "2030-01-01T00:00:00.000Z"
M, DATE = "<urn:m>", "<urn:date>"


class RecordingSink(TransactionalChanges):
    should_raise = False

    def on_commit(self, rows):
        if self.should_raise:
            raise Refused("no")
        self.last_rows = rows


class CreatorDriver:
    def __init__(self, **settings):
        self.sink = RecordingSink()
        self.index = MemoryIndex(datetime(2030, 1, 1, tzinfo=UTC).timestamp)
        self.creator = VersionObjectCreator(self.sink, "urn:T", index=self.index, **settings)

    def commit_triples(self, *triples, headers=(), **context):
        """Add `triples`, or delete those that expected_prefix with "D". Return the new versions."""
        self.index.context = TransactionContext(**context)
        for field, value in dict(headers).items():
            self.creator.header_text(field, value)
        self.creator.txn_begin()
        self.creator.rows([(*t, "") if t[0] == "D" else ("A", *t, "") for t in triples])
        self.creator.txn_commit()
        return [s[1:-1] for _, s, p, _, _ in self.sink.last_rows if p == VERSION_OF]


def build_type_triple(member=M):
    return (member, TYPE, "<urn:T>")


def test_ldio_example_gives_ldio_result_with_rdflib_terms():
    prefixes = """@prefix ex: <http://example.org/> . @prefix time: <http://www.w3.org/2006/time#> .
        @prefix xsd: <http://www.w3.org/2001/XMLSchema#> ."""
    state = """a ex:Something; ex:created
        [ a time:Instant; time:inXSDDateTimeStamp "2024-01-01T13:00:00+01:00"^^xsd:DateTime ]"""
    dataset = Dataset()
    with VersionObjectCreator(
        RDFChangesApply(dataset),
        URIRef("http://example.org/Something"),
        date_observed_property="<http://example.org/created>/time:inXSDDateTimeStamp",
        delimiter="#",
    ) as changes:
        for triple in Graph().parse(data=f"{prefixes} ex:member {state} ."):
            changes.add(None, *triple)
    expected = f"""{prefixes} <http://example.org/member#2024-01-01T13:00:00+01:00> {state} ;
        {GENERATED_AT} "2024-01-01T13:00:00+01:00"^^xsd:dateTime ; {VERSION_OF} ex:member ."""
    assert isomorphic(dataset.graph(DATASET_DEFAULT_GRAPH_ID), Graph().parse(data=expected))


@pytest.mark.parametrize(
    ("member", "delimiter", "expected_prefix"),
    [
        ("http://e.org/m", "#", "http://e.org/m#"),
        ("http://e.org/doc#m", "#", "http://e.org/doc#m%23"),
        ("http://e.org/m", "#v#", "http://e.org/m#v%23"),
        ("http://e.org/m", " %>[", "http://e.org/m%20%25%3E%5B"),
        ("http://e.org", ":", "http://e.org/:"),
        ("http://e.org/m", "", "http://e.org/m"),
    ],
)
def test_version_iri_is_valid_for_any_delimiter(member, delimiter, expected_prefix):
    (version,) = CreatorDriver(delimiter=delimiter).commit_triples(build_type_triple(f"<{member}>"))
    assert pyoxigraph.NamedNode(version).value == expected_prefix + NOW
    assert is_version(f"<{version}>") and not is_version(f"<{member}>")


def test_states_at_one_instant_are_numbered():
    driver = CreatorDriver(date_observed_property=DATE)
    names = driver.commit_triples(build_type_triple(), (M, DATE, build_date(1)))
    for number in range(400):
        names += driver.commit_triples(
            ("D", M, "<urn:p>", f'"{number - 1}"'), (M, "<urn:p>", f'"{number}"')
        )
    assert names == [
        f"urn:m/2024-01-01T00:00:00Z{n}" for n in ["", *(f"_{n + 2}" for n in range(400))]
    ]
    same_instant = f'"2024-01-01T01:00:00+01:00"^^<{XSD}dateTime>'
    versions = driver.commit_triples(("D", M, DATE, build_date(1)), (M, DATE, same_instant))
    assert versions == ["urn:m/2024-01-01T01:00:00+01:00_402"]


@pytest.mark.parametrize(
    "value",
    [
        '"2024-01-01T00:00:00Z"',
        f'"2024-02-30"^^<{XSD}date>',
        f'"2024-02-30T00:00:00Z"^^<{XSD}dateTime>',
        f'"2024-01-01T00:00:00+15:00"^^<{XSD}dateTime>',
        f'"2024-01-01T00:00:00Z> <urn:x"^^<{XSD}dateTime>',
        "<urn:no-date>",
    ],
)
def test_invalid_date_falls_back_to_the_clock_and_is_counted(value, caplog):
    driver = CreatorDriver(date_observed_property=DATE)
    assert driver.commit_triples(build_type_triple(), (M, DATE, value)) == [f"urn:m/{NOW}"]
    assert driver.index.undated_count == 1
    assert [(r.event, r.fields["member"]) for r in caplog.records] == [("date_fallback", "urn:m")]


@pytest.mark.parametrize(
    ("path", "expected_day"),
    [
        ("urn:date", 1),
        ("<urn:next>/<urn:date>", 2),
        ("<urn:next>+/<urn:date>", 3),
        ("<urn:next>?/<urn:date>", 2),
        ("<urn:none>*/<urn:date>", 1),
        ("(<urn:none>|<urn:next>)/<urn:date>", 2),
        ("!(a|<urn:date>)/<urn:date>", 2),
        ("^<urn:about>/<urn:date>", 4),
        ("^(<urn:of>/<urn:about>)/dcterms:modified", 5),
    ],
)
def test_property_path_selects_the_latest_date(path, expected_day):
    driver = CreatorDriver(date_observed_property=path)
    driver.commit_triples(
        *[(M, DATE, build_date(1)), (M, "<urn:next>", "<_:b>"), ("<_:b>", DATE, build_date(2))],
        *[("<_:b>", "<urn:next>", "<urn:c>"), ("<urn:c>", DATE, build_date(3))],
        *[
            ("<urn:c>", "<urn:next>", M),
            ("<urn:d>", "<urn:about>", M),
            ("<urn:d>", DATE, build_date(4)),
        ],
        ("<urn:e>", "<urn:of>", "<urn:d>"),
        ("<urn:e>", "<http://purl.org/dc/terms/modified>", build_date(5)),
    )
    assert driver.commit_triples(build_type_triple()) == [
        f"urn:m/2024-01-0{expected_day}T00:00:00Z"
    ]


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("ex:created", "the prefix ex: is not known"),
        ("<urn:a>/", "not a SPARQL property path"),
        ("<created>", "relative IRI"),
        ("!^<urn:a>", "cannot be inverted"),
        ("(" * 3000 + "a" + ")" * 3000, "not a SPARQL property path"),
    ],
    ids=range(5),
)
def test_invalid_property_path_raises_config_error(path, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        CreatorDriver(date_observed_property=path)


def test_aborted_or_rejected_transaction_does_not_change_the_index():
    driver = CreatorDriver()
    driver.creator.txn_begin()
    driver.creator.rows([("A", *build_type_triple(), "")])
    driver.creator.txn_abort()
    driver.sink.should_raise = True
    with pytest.raises(Refused):
        driver.commit_triples(build_type_triple())
    driver.sink.should_raise = False
    assert driver.commit_triples(build_type_triple()) == [f"urn:m/{NOW}"]
    assert (
        driver.commit_triples(build_type_triple(), ("D", *build_type_triple()), build_type_triple())
        == []
    )


def test_rejected_transaction_reverts_evicted_index_entries(monkeypatch):
    monkeypatch.setattr("syncd.transforms.versioning.creator._MAX_CACHED_SUBJECTS", 0)
    driver = CreatorDriver()
    triples = [(member, *build_type_triple()[1:]) for member in ("<urn:a>", "<urn:b>")]
    driver.sink.should_raise = True
    with pytest.raises(Refused):
        driver.commit_triples(*triples)
    driver.sink.should_raise = False
    assert driver.commit_triples(*triples) == [f"urn:a/{NOW}", f"urn:b/{NOW}"]


def test_long_list_and_triple_term_are_copied_completely():
    driver = CreatorDriver()
    cells = [(f"<_:{n}>", "<urn:rest>", f"<_:{n + 1}>") for n in range(3000)]
    quoting_triple = (M, "<urn:says>", "<<( <_:7> <urn:p> <_:outside> )>>")
    context = {"is_full_state": True}
    driver.commit_triples(build_type_triple(), (M, "<urn:list>", "<_:0>"), quoting_triple, *cells)
    assert len(driver.sink.last_rows) == 3005
    (triple_term,) = (o for _, _, p, o, _ in driver.sink.last_rows if p == "<urn:says>")
    assert (
        triple_term.split()[1] in {row[1] for row in driver.sink.last_rows}
        and "<_:outside>" in triple_term
    )
    assert (
        driver.commit_triples(
            build_type_triple(), (M, "<urn:list>", "<_:0>"), quoting_triple, *cells, **context
        )
        == []
    )


def build_state(label, price, *extra_triples):
    offer, money = f"<_:{label}>", f"<_:{label}2>"
    links = [(M, "<urn:offer>", offer), (offer, "<urn:money>", money), (money, "<urn:back>", offer)]
    return [build_type_triple(), *links, (money, "<urn:price>", f'"{price}"'), *extra_triples]


@pytest.mark.parametrize("keep_state", [False, True])
def test_full_state_replaces_the_member_and_ignores_relabelling(keep_state):
    driver, context = CreatorDriver(keep_state=keep_state), {"is_full_state": True}
    assert len(driver.commit_triples(*build_state("a", 1, (M, "<urn:old>", '"x"')), **context)) == 1
    assert len(driver.commit_triples(*build_state("b", 2), **context)) == 1
    rows = driver.sink.last_rows
    assert len([row for row in rows if is_version(row[1])]) == 9  # 2 are the sort key.
    assert len([row for row in rows if row[0] == "D"]) == (5 if keep_state else 0)
    assert len(rows) == (19 if keep_state else 9)
    assert driver.commit_triples(*reversed(build_state("c", 2)), **context) == []
    assert driver.sink.last_rows == []
    assert (
        driver.commit_triples(*build_state("d", 2, ("<urn:other>", "<urn:p>", "<_:d>")), **context)
        == []
    )
    assert ("A", "<_:d2>", "<urn:price>", '"2"', "") in driver.sink.last_rows


def test_member_in_several_snapshot_parts_gets_one_complete_version():
    driver, triples = CreatorDriver(), build_state("a", 1)
    for part, triple in enumerate(triples[1:3] + triples[:1] + triples[3:]):
        assert driver.commit_triples(triple, is_full_state=True, loading_chunk=part) == []
    results = [
        (driver.commit_triples(finalizing_chunk=n), len(driver.sink.last_rows)) for n in range(5)
    ]
    assert results == [([], 0), ([], 0), ([f"urn:m/{NOW}"], 7), ([], 0), ([], 0)]
