"""What format 1 stores. Later releases must go on reading these very bytes."""

from contextlib import closing

from syncd.replication.cursor import StoreCursor
from syncd.stores.registry import open_store
from syncd.terms import format_literal
from tests.support import build_patch, read_integer_objects, read_quads, run_cli

LOG = build_patch("H id <urn:1> / [A _:a.b P 1] H id <urn:2> / [A S P] [A <_:c/é> P 3]")
RECORD = (
    '{"format":1,"epoch":0,"position":{"rank":[0,44],"label":"patch-1@44","fingerprint":"284a'
    'f18a284af18a","patch_id":"urn:1","mark":{"kind":"files","file":"patch-1","inode":9978894'
    ',"line":4,"scope":"c9adc3c89b73650e","whole":false,"behind":[["patch-1",0]],"sizes":[]}}'
    ',"settings":{"blank-nodes":"urn:syncd:genid:"},"blank_nodes":["claimed","used"],"writer"'
    ':"","token":"f839e8091c31fe55","origin":null,"reached":null}'
)
SKIP = (
    '{"format":1,"key":"0:89:1043bf051043bf05","at":"patch-1@44","rows_only":false,"cause":"a'
    ' data row needs 3 or 4 terms, and this one has 2","time":"2027-01-05T10:16:43+00:00"}'
)


def write_state(store, **values):
    triples = " ; ".join(
        f"<urn:syncd:{name}> {format_literal(text)}" for name, text in values.items()
    )
    with closing(open_store(store)) as open_target:
        open_target.update(
            f"INSERT DATA {{ GRAPH <urn:syncd:state> {{ <urn:syncd:pipeline:log> {triples} }} }}"
        )


def test_format_1_cursor_skip_and_skolem_iris_are_compatible(log, store):
    (log / "patch-1").write_text(LOG)
    write_state(store, cursor=RECORD, skipped=SKIP)
    assert run_cli("sync", log, "--to", store).code == 0
    assert read_integer_objects(store) == [3]
    assert {s for s, *_ in read_quads(store)} == {"<urn:syncd:genid:c%2F%C3%A9>"}


def test_format_2_record_keeps_the_position_of_the_upgrade(log, store):
    (log / "patch-1").write_text(LOG)
    write_state(store, cursor=RECORD, skipped=SKIP)
    assert run_cli("sync", log, "--to", store).code == 0
    with closing(open_store(store)) as open_target:
        (record,) = StoreCursor(open_target, "log").read_records()
    assert r"\"format\":2" in record.term
    assert record.sort_key > record.upgraded_at == (0, 44)


def test_a_later_format_is_refused(log, store):
    write_state(store, cursor=RECORD.replace('"format":1', '"format":3'))
    result = run_cli("sync", log, "--to", store)
    assert result.code == 78 and "newer syncd" in result.err


def test_reset_removes_a_record_that_cannot_be_read(log, store):
    write_state(store, cursor="not JSON")
    assert run_cli("sync", log, "--to", store).code == 65
    assert run_cli("reset", log, "--to", store).code == 0
    assert run_cli("sync", log, "--to", store).code == 0
