"""A member's state has a `generatedAt-property` triple exactly if the source states it."""

import pyoxigraph
import pytest
from rdflib import Dataset

from syncd import RDFChangesApply, VersionObjectCreator
from syncd.replication.provenance.time_records import TransactionTime, encode_times
from syncd.terms import XSD
from syncd.transforms.versioning.latest_states import MemberRestorer
from syncd.transforms.versioning.version_state import VersionProperties
from tests.transforms.helpers import GENERATED_AT, TYPED, VERSION_OF, Project, build_date

DATE = build_date(1)
OWN_TIME = f"{GENERATED_AT} {DATE}"
SAME_INSTANT = f'{GENERATED_AT} "2024-01-01T01:00:00+01:00"^^<{XSD}dateTime>'
OWN_DAY = f'{GENERATED_AT} "2024-01-01"^^<{XSD}date>'
OBSERVED = "prov:generatedAtTime"


def read_state(project):
    result = project.run_command("history", "urn:s", "--at", "9999-01-01")
    return {line.removeprefix("<urn:s> ").removesuffix(" .") for line in result.out.splitlines()}


@pytest.mark.parametrize(
    ("path", "header", "pairs"),
    [
        (OBSERVED, None, []),
        (OBSERVED, DATE, []),
        (OBSERVED, DATE, [f'{GENERATED_AT} "unknown"']),
        (OBSERVED, DATE, [OWN_TIME]),
        (OBSERVED, None, [OWN_TIME, OWN_DAY]),
        (f"{OBSERVED}|<urn:date>", None, [OWN_TIME]),
        (f"{OBSERVED}|<urn:date>", None, [f"<urn:date> {DATE}"]),
        ("<urn:date>", None, [f"<urn:date> {DATE}", OWN_TIME]),
        ("<urn:date>", None, [f"<urn:date> {DATE}", SAME_INSTANT]),
        (None, DATE, [OWN_TIME]),
    ],
)
def test_history_and_adoption_read_the_state_of_the_source(tmp_path, path, header, pairs):
    project = Project(tmp_path, **({"date_observed_property": path} if path else {}))
    rows = " / ".join(f"A S {pair}" for pair in (TYPED, *pairs))
    project.sync(f"H timestamp {header} / [{rows}]" if header else f"[{rows}]")
    assert read_state(project) == {TYPED, *pairs}
    properties = VersionProperties(GENERATED_AT, VERSION_OF, path == OBSERVED)
    stored_rows = [("A", *quad) for quad in project.read_quads()]
    restored = MemberRestorer(properties, None, False).restore_members(stored_rows, [])
    assert {f"{p} {o}" for _, _, p, o, _ in restored} == {TYPED, *pairs}


def test_fallback_time_in_existing_versions_is_not_copied_to_the_next_version():
    dataset = Dataset()
    for row in (TYPED.split(" "), ("<urn:p>", '"1"')):
        with VersionObjectCreator(
            RDFChangesApply(dataset), "urn:T", date_observed_property=OBSERVED, existing=dataset
        ) as changes:
            changes.rows([("A", "<urn:s>", *row, "")])
    markers = [str(o) for _, p, o, _ in dataset.quads() if str(p) == "urn:syncd:timeOwner"]
    assert markers == ["version", "version"]


def test_clock_time_of_format_1_is_not_the_date_of_the_member(tmp_path):
    """Format 1 added no `urn:syncd:timeOwner`, but its clock times are recorded with term 0."""
    project = Project(tmp_path, date_observed_property=OBSERVED)
    own_time = f'{GENERATED_AT} "2024-01-01T00:00:00.125Z"^^<{XSD}dateTime>'
    project.sync(f"[A S {TYPED} / A S {own_time}]")
    for term, expected in ((1, {TYPED, own_time}), (0, {TYPED})):
        ((predicate, literal),) = encode_times(
            [TransactionTime((0, 1), "0" * 12, 1704067200125)], term
        )
        note = f"<urn:syncd:pipeline:log> {predicate} {literal}"
        pyoxigraph.Store(project.target).update(
            f"INSERT DATA {{ GRAPH <urn:syncd:state> {{ {note} }} }}"
        )
        assert read_state(project) == expected
