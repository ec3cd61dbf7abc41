"""Stores rejected rows and skipped transactions as JSON Lines."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple

from syncd import event_log
from syncd.errors import ConfigError
from syncd.state.directory_migration import create_state_directory
from syncd.terms import Row


class DeadLetter(NamedTuple):
    """One row that was not applied, with its origin and the reason."""

    by: Literal["reader", "store", "skip"]
    source: str
    line: int
    """The row's line number if the reader rejected it, otherwise its transaction's."""
    cause: str
    text: str

    def to_json(self) -> dict[str, Any]:
        """Return the fields of an entry in dead-letters.jsonl."""
        return {
            "by": self.by,
            "source": self.source,
            "line": self.line,
            "cause": self.cause,
            "text": self.text,
        }


class DeadLetterFile:
    """An append-only file of dead letters. If `path` is `None`, they are only logged."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path
        self._entry_hashes: set[int] | None = None

    def append_letters(self, key: str, letters: Iterable[DeadLetter]) -> None:
        """Append and fsync the `letters` of the transaction `key`, omitting duplicates."""
        now = datetime.now(UTC).isoformat(timespec="seconds")
        entries = [{"time": now, "transaction": key, **letter.to_json()} for letter in letters]
        if entries and self.path:
            try:
                entries = self._append_entries(self.path, entries)
            except OSError as error:
                raise ConfigError(
                    f"cannot write the dead-letter file: {error.strerror}",
                    code="dead-letters-unwritable",
                    where=str(self.path),
                    hint="Free disk space, or set state-dir to a writable directory.",
                ) from None
        if entries:
            first_entry = {name: entries[0][name] for name in ("by", "source", "line", "cause")}
            event_log.warning("left_out", count=len(entries), **first_entry)

    def read_letters(self) -> Iterator[dict[str, Any]]:
        """Yield each entry of the file, oldest first."""
        if self.path:
            with suppress(FileNotFoundError), self.path.open("rb") as lines:
                for line in lines:
                    with suppress(ValueError):  # A crash may truncate the last line.
                        yield json.loads(line)

    def _append_entries(self, path: Path, entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
        create_state_directory(path.parent)
        if self._entry_hashes is None or not path.exists():
            self._entry_hashes = set(map(_hash_entry, self.read_letters()))
        entries = [entry for entry in entries if _hash_entry(entry) not in self._entry_hashes]
        with path.open("a+b") as file:
            if file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n":
                file.write(b"\n")
            file.writelines(f"{json.dumps(entry)}\n".encode() for entry in entries)
            file.flush()
            os.fsync(file.fileno())
        self._entry_hashes.update(map(_hash_entry, entries))
        return entries


def format_row(row: Row) -> str:
    """Return `row` as a line of RDF Patch text."""
    return f"{' '.join(filter(None, row))} ."


def _hash_entry(entry: dict[str, Any]) -> int:
    return hash((entry["transaction"], entry["by"], entry["line"], entry["text"]))
