"""Lexical forms that reached the store by a bulk load or under a format 1 cursor."""

import json
from contextlib import closing

import pytest

from syncd import terms
from syncd.stores.registry import open_store
from tests.support import P, S, build_patch, read_integer_objects, run_cli

STATE = "GRAPH <urn:syncd:state>"


def write_patches(log, first_number, *patches):
    for number, notation in enumerate(patches, first_number):
        (log / f"patch-{number}").write_text(build_patch(notation))


def bulk_load(store, objects):
    with closing(open_store(store)) as opened_store:
        opened_store.update(f"INSERT DATA {{ {S} {P} {objects} }}")


def sync_as_format_1(log, store, *options):
    assert run_cli("sync", log, "--to", store, "--literal-equality", "value", *options).code == 0
    with closing(open_store(store)) as opened_store:
        (row,) = opened_store.select(f"SELECT ?s ?o {{ {STATE} {{ ?s <urn:syncd:cursor> ?o }} }}")
        fields = json.loads(terms.parse_literal(row["o"]).lexical)
        del fields["settings"]["literal-equality"]
        record = terms.format_literal(json.dumps(fields | {"format": 1}))
        opened_store.update(
            f"DELETE WHERE {{ {STATE} {{ ?s <urn:syncd:cursor> ?o }} }} ; "
            f"INSERT DATA {{ {STATE} {{ {row['s']} <urn:syncd:cursor> {record} }} }}"
        )


def sync_patch(log, store, number, notation, *options):
    write_patches(log, number, notation)
    return run_cli("sync", log, "--to", store, *options)


@pytest.mark.parametrize("is_trimmed", [False, True])
@pytest.mark.parametrize(("first", "second"), [("1", "01"), ("01", "1")])
def test_forms_applied_under_format_1_are_tracked(log, store, first, second, is_trimmed):
    write_patches(log, 1, "[A S P 2]", "[A S P 1] [A S P 01]", "[A S P 3]")
    sync_as_format_1(log, store)
    if is_trimmed:
        (log / "patch-1").unlink()
    assert sync_patch(log, store, 4, f"[D S P {first}] [D S P 2]").code == 0
    assert read_integer_objects(store) == [1, 3]
    (log / "patch-2").unlink()
    assert sync_patch(log, store, 5, f"[D S P {second}]").code == 0
    assert read_integer_objects(store) == [3]


def test_delete_of_a_trimmed_form_halts_while_another_form_is_present(log, store):
    write_patches(log, 1, "[A S P 1]", "[A S P 01]")
    sync_as_format_1(log, store)
    (log / "patch-1").unlink()
    result = sync_patch(log, store, 3, "[D S P 1]")
    assert result.code == 65 and "[lexical-forms-unknown]" in result.err
    assert read_integer_objects(store) == [1]


@pytest.mark.parametrize("has_snapshot", [False, True])
def test_trimmed_value_that_is_rewritten_can_be_deleted(log, store, tmp_path, has_snapshot):
    dump = tmp_path / "dump.ttl"
    dump.write_text(f"{S} {P} 5 .")
    options = ("--snapshot", dump, "--settle", "1ms", "--start-at", "start") if has_snapshot else ()
    write_patches(log, 1, "[A S P 01]", "[A S P 2]")
    sync_as_format_1(log, store, *options)
    (log / "patch-1").unlink()
    assert sync_patch(log, store, 3, "[D S P 01 / A S P 01]", *options).code == 0
    assert 1 in read_integer_objects(store)
    assert sync_patch(log, store, 4, "[D S P 01 / A S P 3]", *options).code == 0
    assert read_integer_objects(store) == [2, 3, 5][: 2 + has_snapshot]


@pytest.mark.parametrize("history", ["[A S P 1] [A S P 01]", "[A S P 1]"])
@pytest.mark.parametrize("uses_seek", [False, True])
def test_forms_before_the_start_position_are_read_from_the_log(log, store, history, uses_seek):
    bulk_load(store, "1")
    added = "" if "01" in history else "[A S P 01]"
    write_patches(log, 1, history, f"{added} [D S P 01]")
    if uses_seek:
        assert run_cli("seek", log, "--to", store, "--at", "patch-2").code == 0
    options = () if uses_seek else ("--start-at", "patch-2")
    assert run_cli("sync", log, "--to", store, *options).code == 0
    assert run_cli("verify", log, "--to", store, "--repair").code == 0
    assert read_integer_objects(store) == [1]
    assert sync_patch(log, store, 3, "[D S P 1]").code == 0
    assert read_integer_objects(store) == []


@pytest.mark.parametrize("deleted", ["1", "01"])
def test_form_that_only_the_dump_has_halts_until_snapshot_is_set(log, store, tmp_path, deleted):
    dump = tmp_path / "dump.ttl"
    dump.write_text(f"{S} {P} 1, 2, 02 .")
    bulk_load(store, "1, 2, 02")
    assert sync_patch(log, store, 1, "[A S P 01]", "--start-at", "start").code == 0
    result = sync_patch(log, store, 2, f"[D S P {deleted}]")
    assert result.code == 65 and "--snapshot" in result.err
    assert run_cli("sync", log, "--to", store, "--snapshot", dump).code == 0
    assert sync_patch(log, store, 3, "[D S P 2]").code == 0
    assert read_integer_objects(store) == [1, 2]
