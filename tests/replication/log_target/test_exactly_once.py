"""Crashes and racing writers, judged by the list of source transactions and a plain set."""

import random
import shutil
import subprocess

import pytest

from syncd import Replicator
from syncd.log_store.compaction import compact_log
from syncd.log_store.detection import is_log_directory
from syncd.log_store.patch_log import PatchLog
from tests.replication.log_target.target_helpers import (
    assert_chain_valid,
    list_changes,
    read_transactions,
    write_patches,
)
from tests.support import SYNCD, build_patch, wait_until


def generate_changes(rng, transaction_count, first_value=0):
    """Return transactions as text such as "A1 D2", over twenty values from `first_value`."""
    return [
        " ".join(f"{rng.choice('AD')}{first_value + rng.randrange(20)}" for _ in range(3))
        for _ in range(transaction_count)
    ]


def format_notation(changes):
    return f"[{' / '.join(f'{row[0]} S P {row[1:]}' for row in changes.split())}]"


def apply_to_set(transactions):
    values = set()
    for row in " ".join(transactions).split():
        (values.add if row[0] == "A" else values.discard)(int(row[1:]))
    return values


@pytest.mark.parametrize("seed", range(3))
def test_append_truncated_at_any_offset_is_resumed_exactly_once(seed, log, tmp_path):
    rng, output_directory = random.Random(seed), tmp_path / "output"
    segment = output_directory / "segment-000000000001.rdfp"
    replicator = Replicator(log, f"log:{output_directory}", state_dir=tmp_path / "state")
    expected, durable_size = [], 0
    for _ in range(8):
        expected += (changes := generate_changes(rng, 6))
        write_patches(log, *map(format_notation, changes))
        replicator.sync()
        with segment.open("r+b") as file:
            file.truncate(rng.randrange(durable_size, segment.stat().st_size))
        if rng.random() < 0.3:
            shutil.rmtree(tmp_path / "state")
        replicator.sync()
        durable_size = segment.stat().st_size

    transactions = read_transactions(output_directory)
    assert list_changes(transactions) == expected
    assert_chain_valid(transactions)
    (log / f"{rng.randrange(1, 40)}.rdfp").write_text(build_patch("[A S P 99]"))
    (result,) = replicator.sync_partitions()
    assert result.error.exit_code == 65


@pytest.mark.slow
def test_killed_and_racing_writers_append_each_transaction_once(tmp_path):
    rng, output_directory = random.Random(1), tmp_path / "output"
    expected = {"a": generate_changes(rng, 300), "b": generate_changes(rng, 100, first_value=100)}
    for name, changes in expected.items():
        (tmp_path / name).write_text("".join(build_patch(format_notation(c)) for c in changes))

    def start_writer(name):
        arguments = (tmp_path / name, "--to", f"log:{output_directory}", "--batch-size", "6")
        return subprocess.Popen([SYNCD, "sync", *arguments], stdout=subprocess.DEVNULL)

    writers = [start_writer(name) for name in "aab"]
    try:
        wait_until(lambda: is_log_directory(output_directory))
        with PatchLog(output_directory) as patch_log:
            for index in (0, 2):
                version = patch_log.get_head().version + rng.randrange(1, 100)
                patch_log.wait_for_append(min(version, 399), timeout=30)
                writers[index].kill()
                writers[index].wait()
                writers[index] = start_writer("aab"[index])
        assert [writer.wait(60) for writer in writers] == [0, 0, 0]
    finally:
        for writer in writers:
            writer.kill()
            writer.wait()

    transactions = read_transactions(output_directory)
    assert_chain_valid(transactions)
    written = list_changes(transactions)
    assert [c for c in written if int(c.split()[0][1:]) < 100] == expected["a"]
    assert [c for c in written if int(c.split()[0][1:]) >= 100] == expected["b"]
    with PatchLog(output_directory) as patch_log:
        compact_log(patch_log, 400)
    final_values = apply_to_set(list_changes(read_transactions(output_directory)))
    assert final_values == apply_to_set(expected["a"] + expected["b"])
