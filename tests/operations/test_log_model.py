"""`export`, `diff`, `restore` and `compact` agree with a plain set of quads."""

import random
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from syncd import DataError, UsageError
from syncd.api.arguments import build_settings
from syncd.config.log_factory import open_replay
from syncd.diff import value_history
from syncd.filesystem import external_sort
from syncd.formats.rdf.nquads_writer import format_nquads_line
from syncd.log_store.compaction import compact_log
from syncd.log_store.patch_log import PatchLog
from syncd.log_store.patches import NewPatch
from syncd.operations.log.restore import append_to_directory
from syncd.sources.points import Point
from syncd.terms import XSD
from tests.log_store.log_helpers import replay_quads

# Few quads, so that rows often add a present one or delete an absent one.
QUADS = st.tuples(
    st.sampled_from(["<urn:s>", "<_:b>"]),
    st.just("<urn:p>"),
    st.sampled_from(['"a"', '"a"@en', '"a\\tb"']),
    st.sampled_from(["", "<urn:g>"]),
)
ROWS = st.builds(lambda operation, quad: (operation, *quad), st.sampled_from("AD"), QUADS)
TRANSACTIONS = st.lists(st.lists(ROWS, max_size=6), min_size=1, max_size=7)


def apply_rows(quads, rows):
    result = set(quads)
    for row in rows:
        (result.add if row[0] == "A" else result.discard)(row[1:])
    return result


def compute_states(transactions, initial_quads=()):
    states = [set(initial_quads)]
    for rows in transactions:
        states.append(apply_rows(states[-1], rows))
    return states


def format_quads(quads):
    return sorted(format_nquads_line(*quad) for quad in quads)


@contextmanager
def create_log(transactions):
    """Yield a log directory, with an external sort that spills every few rows."""
    with (
        TemporaryDirectory() as directory,
        patch.object(external_sort, "RUN_SIZE", 500),
        patch("os.fsync"),
        PatchLog.open_or_create(f"{directory}/log") as log,
    ):
        log.append([NewPatch(rows) for rows in transactions], 0)
        yield log


def replay_log(log, assume_empty_start=False, **keywords):
    pipeline = build_settings(log.directory, "store", keywords).pipelines[0]
    return open_replay(pipeline, assume_empty_start)


def locate_version(replay, version):
    return replay.locate_point(Point(str(version)))


def compute_rows(replay, old, new):
    with replay.compute_patch(locate_version(replay, old), locate_version(replay, new)) as result:
        rows = list(result.read_rows())
        assert [row[0] for row in rows] == ["D"] * result.deleted + ["A"] * result.added
        return rows


def assert_matches_states(replay, states, old, new):
    assert sorted(replay.export_quads(locate_version(replay, old))) == format_quads(states[old])
    expected_rows = [("D", *quad) for quad in states[old] - states[new]]
    expected_rows += [("A", *quad) for quad in states[new] - states[old]]
    assert sorted(compute_rows(replay, old, new)) == sorted(expected_rows)


@settings(max_examples=60)
@given(TRANSACTIONS, st.data())
def test_log_with_empty_start_matches_set(transactions, data):
    states = compute_states(transactions)
    with create_log(transactions) as log, replay_log(log, assume_empty_start=True) as replay:
        base = 0
        for action in data.draw(st.lists(st.sampled_from(["restore", "compact"]), max_size=3)):
            version = data.draw(st.integers(base, len(states) - 1))
            if action == "compact":
                assert compact_log(log, version).quad_count == len(states[version])
                base = version
            else:
                head = replay.locate_point(Point("end"))
                with replay.compute_patch(head, locate_version(replay, version)) as result:
                    assert append_to_directory(log.directory, result, head) == len(states)
                states.append(states[version])
            assert replay_quads(log.directory) == states[-1]
        versions = st.integers(base, len(states) - 1)
        assert_matches_states(replay, states, data.draw(versions), data.draw(versions))
        if base:
            with pytest.raises(UsageError):
                compute_rows(replay, len(states) - 1, data.draw(st.integers(0, base - 1)))


@settings(max_examples=40)
@given(st.sets(QUADS, min_size=1), TRANSACTIONS, st.data())
def test_log_with_preexisting_data_matches_set_given_snapshot(initial_quads, transactions, data):
    states = compute_states(transactions, initial_quads)
    versions = st.integers(0, len(transactions))
    start = data.draw(versions)
    with create_log(transactions) as log:
        dump_path = f"{log.directory}.nq"
        with open(dump_path, "w") as dump:
            dump.writelines(format_quads(states[start]))
        snapshot = {"files": dump_path, "labels": "plain"}
        with replay_log(log, snapshot=snapshot, start_at=str(start)) as replay:
            versions = st.integers(start, len(transactions))
            assert_matches_states(replay, states, data.draw(versions), data.draw(versions))


@settings(max_examples=60)
@given(TRANSACTIONS, st.data())
def test_backward_diff_refuses_exactly_when_range_deletes_unknown_quad(transactions, data):
    states = compute_states(transactions)
    first, last = sorted(data.draw(st.integers(0, len(transactions))) for _ in range(2))
    first_rows = {}
    for version, rows in enumerate(transactions[:last], 1):
        for row in rows:
            first_rows.setdefault(row[1:], (row[0], version))
    unknown_quads = {
        quad
        for quad, (operation, version) in first_rows.items()
        if operation == "D" and version > first
    }
    with create_log(transactions) as log, replay_log(log) as replay:
        forward_rows = compute_rows(replay, first, last)
        assert apply_rows(states[first], forward_rows) == states[last]
        assert apply_rows(states[first] | unknown_quads, forward_rows) == states[last]
        if unknown_quads:
            with pytest.raises(DataError, match="log-younger-than-data"):
                compute_rows(replay, last, first)
        else:
            assert_matches_states(replay, states, last, first)


@contextmanager
def read_all_rows_by_value():
    add_rows = value_history.RowHistory.add_rows
    with (
        patch.object(value_history, "_TYPED_LITERAL", ""),
        patch.object(
            value_history.RowHistory,
            "add_rows",
            lambda history, rows, label, *_: add_rows(history, rows, label, may_be_undone=True),
        ),
    ):
        yield


def describe_history(transactions, equality):
    with create_log(transactions) as log, patch.object(external_sort, "BATCH_SIZE", 3):
        with replay_log(log, assume_empty_start=True, literal_equality=equality) as replay:
            exported = list(replay.export_quads(locate_version(replay, 4)))
            patches = [compute_rows(replay, 2, 4), compute_rows(replay, 4, 2)]
        compact_log(log, 4)
        parts = [b"".join(part) for part in log.open_snapshot(4).read_patches()]
        snapshot_rows = [part.partition(b"TX .")[2] for part in parts]
        return exported, patches, snapshot_rows, log.metadata.snapshot.has_unmatched_deletes


@pytest.mark.parametrize("equality", ["term", "value"])
def test_reading_by_quad_agrees_with_reading_by_value(equality):
    rng = random.Random(0)
    objects = ['"a"', *(f'"{form}"^^<{XSD}integer>' for form in ("5", "05", "1"))]

    def generate_row():
        return (
            rng.choice("AAAD"),
            f"<urn:s{rng.randrange(3)}>",
            "<urn:p>",
            rng.choice(objects),
            "",
        )

    for _ in range(8):
        transactions = [[generate_row() for _ in range(4)] for _ in range(4)]
        with read_all_rows_by_value():
            expected = describe_history(transactions, equality)
        assert describe_history(transactions, equality) == expected
