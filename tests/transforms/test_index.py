"""`VersionIndex` and its storage, called as a pipeline calls them."""

import random
import sqlite3
from contextlib import closing, suppress
from itertools import chain, repeat

import pytest

from syncd.changes.base import RDFChanges
from syncd.errors import ConfigError
from syncd.position import Position
from syncd.transforms.base import TransactionContext
from syncd.transforms.versioning import VersionIndex, VersionObjectCreator, key_value_table
from syncd.transforms.versioning.index_format import upgrade_schema
from tests.transforms.helpers import TYPE


def build_position(number):
    return Position((0, number), f"log@{number}", "f", None, {})


class IndexDriver(RDFChanges):
    """Applies transactions. Transaction n adds the value n to one member."""

    def __init__(self, directory):
        self.index = VersionIndex(directory, durable=False)
        self.creator = VersionObjectCreator(self, "urn:T", index=self.index)

    def on_rows(self, rows):
        self.version = rows[0][1]
        self.values = [int(o.strip('"')) for _, _, p, o, _ in rows if p == "<urn:p>"]

    def apply_transactions(self, *numbers, is_complete=True):
        for number in numbers:
            self.index.begin_transaction(
                build_position(number), TransactionContext(get_time=lambda: 0)
            )
            pairs = [(TYPE, "<urn:T>"), ("<urn:p>", f'"{number}"')]
            self.creator.rows([("A", "<urn:m>", p, o, "") for p, o in pairs])
            self.creator.txn_commit()
            if is_complete:
                self.index.end_transaction()
        return self.values


@pytest.fixture
def driver(tmp_path):
    """A driver that has applied four transactions, of which the store has confirmed two."""
    driver = IndexDriver(tmp_path)
    driver.index.rewind_to_position(None)
    driver.apply_transactions(1, 2, 3, 4)
    driver.index.confirm_position(build_position(2))
    assert driver.index.flush()
    yield driver
    driver.index.close()


@pytest.mark.parametrize(
    ("requested", "skipped", "expected"),
    [(4, 0, 4), (3, 0, 3), (2, 0, 2), (9, 0, 4), (1, 0, 0), (4, 3, 2), (9, 4, 2), (3, 4, 3)],
)
def test_rewind_needs_replay_only_outside_the_undo_log(driver, requested, skipped, expected):
    driver.index.close()
    assert driver.index.rewind_to_position(
        build_position(requested), {build_position(skipped).key}
    ) == (build_position(expected) if expected else None)
    assert driver.apply_transactions(10) == [*range(1, expected + 1), 10]


def test_unfinished_rebuild_preserves_the_old_index(driver):
    assert driver.index.rewind_to_position(build_position(4), from_start=True) is None
    driver.apply_transactions(3)
    assert driver.index.rewind_to_position(build_position(4)) == build_position(4)
    assert driver.apply_transactions(5) == [1, 2, 3, 4, 5]


def test_transaction_that_raised_is_not_flushed(driver):
    driver.apply_transactions(5, is_complete=False)
    assert driver.index.flush() and driver.index.rewind_to_position(
        build_position(4)
    ) == build_position(4)
    assert driver.apply_transactions(6) == [1, 2, 3, 4, 6]


def test_temporary_copy_replaces_the_index_once_it_is_unlocked(driver, tmp_path):
    second_driver = IndexDriver(tmp_path)
    second_driver.index.rewind_to_position(build_position(4))
    driver.index.close()
    second_driver.apply_transactions(5)
    assert second_driver.index.flush()
    second_driver.index.close()
    assert driver.index.rewind_to_position(build_position(5)) == build_position(5)


def test_uncreatable_state_directory_raises_config_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ConfigError, match="version-index-unwritable"):
        VersionIndex(tmp_path / "file" / "state").rewind_to_position(None)


@pytest.mark.parametrize("read_only", [False, True])
def test_index_of_a_newer_format_is_refused_and_unchanged(tmp_path, read_only):
    path = tmp_path / "index.sqlite"
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 99")
    expected_bytes = path.read_bytes()
    index = VersionIndex(tmp_path, read_only=read_only)
    for operation in (
        lambda: index.rewind_to_position(build_position(1)),
        lambda: index.rewind_to_position(None),
        index.delete_state,
    ):
        with pytest.raises(ConfigError, match=r"newer syncd .* format is 99"):
            operation()
    assert path.read_bytes() == expected_bytes


def test_interrupted_migration_leaves_format_1_and_is_repeated(tmp_path):
    path = tmp_path / "index.sqlite"
    expected = {f"key {n}": str(n) for n in range(50)} | {"set\t0\titem": ""}
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("CREATE TABLE entries (key TEXT PRIMARY KEY, value TEXT) WITHOUT ROWID")
        connection.execute("CREATE TABLE journal (major INTEGER, minor INTEGER, transactions TEXT)")
        connection.execute("PRAGMA user_version = 1")
        connection.executemany("INSERT INTO entries VALUES (?, ?)", expected.items())
    for step_limit in range(0, 20_000, 50):
        with closing(sqlite3.connect(path, isolation_level=None)) as connection:
            if connection.execute("PRAGMA user_version").fetchone() == (2,):
                migrated = key_value_table.KeyValueTable(connection)
                assert {key: migrated.get(key) for key in expected} == expected
                assert list(migrated.scan_items("set\t0")) == ["item"]
                break
            assert dict(connection.execute("SELECT * FROM entries")) == expected
            connection.set_progress_handler(chain([0] * step_limit, repeat(1)).__next__, 1)
            with suppress(sqlite3.OperationalError):
                upgrade_schema(connection, path)
    assert 500 < step_limit < 19_000


def test_table_equals_a_dict_despite_hash_collisions_and_merges(monkeypatch):
    monkeypatch.setattr(key_value_table, "hash_key", lambda key: ord(key[-1]) % 5 * 7 - 9)
    monkeypatch.setattr(key_value_table, "_FILTER_MASK", 3)
    monkeypatch.setattr(key_value_table, "_MAX_BUFFERED_KEYS", 4)
    monkeypatch.setattr(key_value_table, "_MAX_UNHASHED_RECORDS", 5)
    rng, actual, expected = random.Random(1), key_value_table.KeyValueTable.create_in_memory(), {}
    keys = [f"{prefix}{n}" for prefix in ("key ", "set\t") for n in range(20)]
    for number in range(3000):
        key = rng.choice(keys)
        expected[key] = rng.choice([None, str(number)])
        actual.put(key, expected[key], None)
        if number % 97 == 0:
            actual.flush()
            actual = key_value_table.KeyValueTable(actual.connection)
        key = rng.choice(keys)
        assert actual.get(key) == expected.get(key)
    actual.connection.close()


def test_stored_hash_of_a_key_is_stable():
    assert key_value_table.hash_key("place") == 94047609171
