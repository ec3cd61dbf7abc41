"""A seeded stateful test of what operators and writers do to a log directory.

After each `sync` that exits 0, the store must equal a replay of everything that was written.
"""

import gzip
import itertools
import os
import random
import re
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from syncd.sources.files import entry_reader
from tests.support import build_patch, read_integer_objects, run_cli

SEED_COUNT = int(os.environ.get("SYNCD_DIRECTORY_SEEDS", 1))
ACTION_COUNT = 40
POLICIES = ["counter", "daily", "index", "shift", "dated", "copytruncate", "dated-copytruncate"]


@dataclass(eq=False)
class ModelFile:
    path: Path
    transactions: list
    is_deleted: bool = False
    is_applied: bool = False


def serialize_transactions(transactions):
    """A positive value is an add and a negative one a delete."""
    rows = ([f"{'AD'[value < 0]} S P {abs(value)}" for value in items] for items in transactions)
    return "".join(build_patch(f"[{' / '.join(items)}]") for items in rows).encode()


class DirectoryModel:
    def __init__(self, policy, rng, directory, store, state_directory):
        self.policy, self.rng = policy, rng
        self.directory, self.store, self.state_directory = directory, store, state_directory
        self.has_live_file = policy not in ("counter", "daily", "index")
        self.files = []
        self.pending_copies = []
        self.is_corrupted = False
        self.unique_values = itertools.count(100)
        self.last_number = 0
        self.start_file()

    def make_transaction(self):
        """The small values make the result depend on order; the unique one exposes a loss."""
        rng = self.rng
        return [rng.choice([1, -1]) * rng.randint(1, 4), next(self.unique_values)]

    def make_path(self, number):
        date = f"{2027 + number // 336}-{number // 28 % 12 + 1:02}-{number % 28 + 1:02}"
        names = {"counter": f"patch-{number // 2}", "index": f"log.{number // 2:04}"}
        return self.directory / names.get(self.policy, f"log-{date}")

    def list_present_files(self):
        return [file for file in self.files if not file.is_deleted]

    def list_closed_files(self):
        copied_paths = {Path(stream.name) for stream, _ in self.pending_copies}
        return [file for file in self.list_present_files()[:-1] if file.path not in copied_paths]

    def write_file(self, file):
        content = serialize_transactions(file.transactions)
        file.path.write_bytes(gzip.compress(content) if file.path.suffix == ".gz" else content)

    def start_file(self):
        self.last_number += 2
        path = self.directory / "log" if self.has_live_file else self.make_path(self.last_number)
        # Files often begin with the same transaction.
        self.files.append(ModelFile(path, [self.rng.choice([[9], self.make_transaction()])]))
        self.write_file(self.files[-1])

    def append_transaction(self):
        if not self.pending_copies:
            self.files[-1].transactions.append(transaction := self.make_transaction())
            with self.files[-1].path.open("ab") as stream:
                stream.write(serialize_transactions([transaction]))

    def rotate(self):
        if self.has_live_file:
            live_file, is_dated = self.files[-1], self.policy.startswith("dated")
            for file in [] if is_dated else self.list_present_files()[:-1]:
                name = re.sub(r"\d+", lambda match: str(int(match[0]) + 1), file.path.name)
                file.path = file.path.rename(file.path.with_name(name))
            path = self.make_path(self.last_number) if is_dated else self.directory / "log.1"
            move = shutil.copy if self.policy.endswith("copytruncate") else os.rename
            move(live_file.path, path)
            live_file.path = path
        self.start_file()

    def start_copy(self):
        if not self.has_live_file and sys.platform == "linux":
            self.start_file()
            file = self.files[-1]
            file.transactions.append(self.make_transaction())
            content = serialize_transactions(file.transactions)
            boundary = len(serialize_transactions(file.transactions[:1]))
            size = self.rng.choice([0, boundary, self.rng.randrange(len(content))])
            stream = file.path.open("wb", buffering=0)
            stream.write(content[:size])
            self.pending_copies.append((stream, content[size:]))

    def finish_copy(self):
        if self.pending_copies:
            stream, rest = self.pending_copies.pop(self.rng.randrange(len(self.pending_copies)))
            with stream:
                stream.write(rest)

    def compress_file(self):
        if files := [file for file in self.list_closed_files() if file.path.suffix != ".gz"]:
            file = self.rng.choice(files)
            old_path, file.path = file.path, file.path.with_name(f"{file.path.name}.gz")
            self.write_file(file)
            old_path.unlink()

    def delete_oldest_file(self):
        files = self.list_present_files()
        if len(files) > 2 and files[1].is_applied and not self.is_corrupted:
            files[0].path.unlink()
            files[0].is_deleted = True

    def modify_old_file(self):
        if files := self.list_closed_files():
            file = self.rng.choice(files)
            if self.rng.random() < 0.5 or file.transactions[-1] == [9]:
                file.transactions.append(self.make_transaction())
            else:
                file.transactions[-1][-1] = next(self.unique_values)
            self.write_file(file)
            self.is_corrupted = True

    def add_late_file(self):
        if self.policy in ("daily", "dated") and len(self.list_present_files()) > 2:
            index = self.files.index(self.rng.choice(self.list_present_files()[:-2]))
            paths = {self.make_path(number).name: number for number in range(self.last_number)}
            number = paths[self.files[index].path.name.removesuffix(".gz")]
            successor_name = self.files[index + 1].path.name.removesuffix(".gz")
            if number % 2 == 0 and paths.get(successor_name) != number + 1:
                file = ModelFile(self.make_path(number + 1), [self.make_transaction()])
                self.files.insert(index + 1, file)
                self.write_file(file)
                self.is_corrupted = True

    def delete_state_directory(self):
        shutil.rmtree(self.state_directory, ignore_errors=True)

    def run_sync(self):
        return run_cli("sync", self.directory, "--to", self.store)

    def sync(self):
        result = self.run_sync()
        if result.code == 65:
            # Once its predecessor is deleted, a copy of the cursor's file may be an edited file.
            is_ambiguous = self.policy == "copytruncate" and self.files[0].is_deleted
            assert self.is_corrupted or (is_ambiguous and "or added" in result.err), result.err
            while self.pending_copies:
                self.finish_copy()
            self.run_remedy(result.err)
            result = self.run_sync()
            assert result.code == 0, result.err
        if result.code == 75:
            assert self.pending_copies, result.err
            return
        assert result.code == 0, result.err
        if not self.pending_copies:
            self.check_store()

    def run_remedy(self, message):
        """Run one of the printed commands, and apply to the model what it says it discards."""
        lines = [line for line in message.splitlines() if re.search("syncd (seek|reset)", line)]
        line = self.rng.choice(lines)
        command = line[line.index("syncd ") :].replace("GRAPH", "default --yes")
        result = run_cli(*shlex.split(command)[1:])
        assert result.code == 0, result.err
        if "--clear" in command:
            self.files = self.list_present_files()
        elif "without these changes" in line or "keeping the effect" in line or "instead" in line:
            # The store may now differ from the log, but only in the edited values.
            assert self.run_sync().code == 0
            if "without these changes" not in line:
                assert {n for n in self.replay() if n >= 100} <= set(
                    read_integer_objects(self.store)
                )
            rebuild = run_cli(
                "reset", self.directory, "--to", self.store, "--clear", "default", "--yes"
            )
            assert rebuild.code == 0, rebuild.err
            self.files = self.list_present_files()

    def replay(self):
        values = set()
        for file in self.files:
            for value in itertools.chain.from_iterable(file.transactions):
                (values.add if value > 0 else values.discard)(abs(value))
        return sorted(values)

    def check_store(self):
        assert read_integer_objects(self.store) == self.replay()
        self.is_corrupted = False
        for file in self.files:
            file.is_applied = True


ACTION_WEIGHTS = {
    DirectoryModel.sync: 6,
    DirectoryModel.append_transaction: 4,
    DirectoryModel.rotate: 5,
    DirectoryModel.start_copy: 2,
    DirectoryModel.finish_copy: 4,
    DirectoryModel.compress_file: 2,
    DirectoryModel.delete_oldest_file: 3,
    DirectoryModel.modify_old_file: 1,
    DirectoryModel.add_late_file: 2,
    DirectoryModel.delete_state_directory: 1,
}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(SEED_COUNT))
@pytest.mark.parametrize("policy", POLICIES)
def test_store_equals_replay_after_each_sync(policy, seed, log, store, state_home, monkeypatch):
    monkeypatch.setattr(entry_reader, "_MIN_COPYTRUNCATE_DELAY_SECONDS", 0)
    rng = random.Random(f"{policy} {seed}")
    model = DirectoryModel(policy, rng, log, store, state_home)
    for action in rng.choices([*ACTION_WEIGHTS], [*ACTION_WEIGHTS.values()], k=ACTION_COUNT):
        action(model)
    while model.pending_copies:
        model.finish_copy()
    model.sync()
