"""A snapshot gives the same result as its log, on stores that merge lexical forms and on others."""

from contextlib import closing

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from syncd.capture.relay_log import RelayLog
from syncd.filesystem.external_sort import ExternalSorter, decode_row
from syncd.log_store.compaction import compact_log
from syncd.log_store.patch_log import PatchLog
from syncd.log_store.patches import NewPatch
from syncd.log_store.snapshot_rows import SnapshotRows
from syncd.terms.lexical_forms import FormSet, NetEffect
from tests.log_store.log_helpers import build_row
from tests.support import read_integer_objects, run_cli

ROWS = st.builds(build_row, st.sampled_from(["5", "05", "005"]), st.sampled_from("AD"))


def replay_forms(transactions):
    """Return the forms in a store that retains terms, and in one that merges them.

    The third result is whether the value is present with `literal-equality: value`.
    """
    terms, merged, has_value = set(), FormSet(), False
    for rows in transactions:
        effect = NetEffect()
        for operation, _, _, form, _ in rows:
            (terms.add if operation == "A" else terms.discard)(form)
            effect.add_row(operation, form)
        merged.apply_effect(effect)
        if rows:
            has_value = bool(effect.added - effect.deletes)
    return terms, merged.present, has_value


@given(st.lists(st.lists(ROWS, max_size=1), max_size=8))
@example([[build_row("05")], [build_row("5", "D")], [build_row("5")]])
@example([[build_row("05")], [build_row("5")], [build_row("5", "D")]])
@example([[build_row("05"), build_row("5", "D")]])
def test_snapshot_holds_same_forms_as_log(transactions):
    with ExternalSorter() as sorter:
        snapshot = SnapshotRows(sorter)
        for rows in transactions:
            snapshot.add_rows(rows)
            snapshot.end_transaction()
        assert replay_forms(snapshot.split_parts(100)) == replay_forms(transactions)


@pytest.mark.parametrize("equality", ["term", "value"])
def test_new_replica_of_compacted_log_lacks_value_deleted_in_another_form(
    tmp_path, store, equality
):
    rows = [build_row("055"), build_row("55", "D"), build_row("07"), build_row("7", "D")]
    with PatchLog.open_or_create(tmp_path / "log") as log:
        log.append([NewPatch([row]) for row in [*rows, build_row("7")]], 0)
        compact_log(log, 2)
        compact_log(log, 5)
    arguments = (log.directory, "--to", store, "--literal-equality", equality)
    assert run_cli("sync", *arguments).code == 0
    assert read_integer_objects(store) == [7]
    assert run_cli("verify", *arguments).code == 0


@pytest.mark.parametrize(("equality", "expected"), [("term", [55]), ("value", [])])
def test_delete_of_one_of_two_forms_survives_compaction(tmp_path, store, equality, expected):
    rows = [build_row("055"), build_row("55"), build_row("55", "D")]
    with PatchLog.open_or_create(tmp_path / "log") as log:
        log.append([*(NewPatch([row]) for row in rows), NewPatch()], 0)
        assert [compact_log(log, version).quad_count for version in (3, 4)] == [1, 1]
    equality_option = ("--literal-equality", equality)
    assert run_cli("sync", log.directory, "--to", store, *equality_option).code == 0
    assert read_integer_objects(store) == expected
    exported = run_cli("log", "export", log.directory, *equality_option).out
    assert len(exported.splitlines()) == len(expected)
    with closing(RelayLog(tmp_path / "log")) as relay:
        assert [decode_row("A", line) for line in relay.read_lines()] == rows[:1]


def test_snapshot_is_sorted_by_quad_line_and_not_by_value():
    rows = [build_row("09"), build_row("1"), ("A", "<urn:s>", "<urn:p>", "<urn:o>", "")]
    with ExternalSorter() as sorter:
        snapshot = SnapshotRows(sorter)
        snapshot.add_rows(rows)
        assert list(snapshot.split_parts(1000)) == [rows]
