"""`LogCursor`: a pipeline's cursor record, skips and notes in the state headers of a log.

The key `HASH-cursor` holds the position and token, and changes with every patch. `HASH-pipeline`
holds the record's other fields. Each note has a key `HASH-PREDICATEHASH-SLOT` of its own, so a
patch carries only the values that it changes. HASH identifies the pipeline's name.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from itertools import count
from typing import Any

from syncd import terms
from syncd.errors import DataError
from syncd.log_store.patches import EPOCH, Head, NewPatch
from syncd.position import Position
from syncd.remedies import ResetPipeline, SeekCursor
from syncd.replication.cursor import MANIFEST
from syncd.replication.cursor_record import CursorRecord, SkipRecord, build_invalid_record_error
from syncd.replication.log_target.storage import PatchStorage
from syncd.replication.target import CursorUpdate, Note

_SKIP_PREDICATE = "<urn:syncd:skipped>"
_HASH_LENGTH = 16


def hash_name(name: str) -> str:
    """Return the text that stands for a pipeline's name or a predicate in state keys."""
    return blake2b(name.encode(errors="surrogateescape"), digest_size=_HASH_LENGTH // 2).hexdigest()


class LogCursor:
    """Implements `Cursor`. A new record stays in memory until a patch carries it."""

    def __init__(self, storage: PatchStorage, name: str, durable: bool, reaches_store: bool):
        self.name = name
        self.durable = durable
        self.reaches_store = reaches_store
        self._storage = storage
        self._group = hash_name(name)
        self._unwritten_record: CursorRecord | None = None
        self._unwritten_notes: list[Note] = []

    def read_records(self) -> list[CursorRecord]:
        """Return the pipeline's record, if it has one. A log never holds several."""
        self._storage.refresh_state()
        if self._may_be_trimmed():
            raise DataError(
                "retention has deleted the target's oldest records, and the remaining records do "
                f"not contain the cursor {self.name!r}, so it is unknown which transactions were "
                "written",
                code="target-cursor-trimmed",
                where=self._storage.name,
                hint="Increase the topic's retention.",
                remedies=[
                    ResetPipeline(purpose="To begin a new cursor at the start of the source"),
                    SeekCursor(purpose="Then, to omit the transactions that were written before"),
                ],
            )
        return [record] if (record := self.get_record()) else []

    def get_record(self) -> CursorRecord | None:
        """Return the record as of the storage's last refresh."""
        if named_record := self._parse_record(self._group):
            self._unwritten_record, self._unwritten_notes = None, []
            return named_record[1]
        return self._unwritten_record

    def create_record(self, record: CursorRecord) -> None:
        """Create the log if necessary, and hold `record` for the first patch."""
        self._storage.create_log()
        self._unwritten_record, self._unwritten_notes = record, []

    def defer_update(self, update: CursorUpdate) -> bool:
        """Hold `update` for the first patch, and return true, if none has been written yet."""
        if update.deleted_notes or update.guard is not self._unwritten_record:
            return False
        self._unwritten_record = update.new
        self._unwritten_notes += update.added_notes
        return True

    def delete_records(self) -> bool:
        """Append a patch that deletes the record, the skips and the manifest."""
        self._storage.create_log()
        self._unwritten_record, self._unwritten_notes = None, []
        had_record, needs_patch = False, True

        def build_patches(head: Head) -> list[NewPatch]:
            nonlocal had_record, needs_patch
            had_record = "cursor" in self._storage.state.get_group(self._group)
            state = {f"{self._group}-cursor": "", f"{self._group}-reset": "true"}
            state |= self.encode_deleted_notes(
                (predicate, value)
                for predicate in (_SKIP_PREDICATE, MANIFEST)
                for value in self._get_slots(predicate).values()
            )
            needs_patch = had_record or self._may_be_trimmed()
            return [NewPatch(state=state, timestamp=EPOCH)] if needs_patch else []

        while needs_patch and not self._storage.append_patches(build_patches):
            pass
        return had_record

    def read_skips(self) -> list[SkipRecord]:
        """Return the skipped transactions, oldest first."""
        skips = map(SkipRecord.from_literal, self.read_notes(_SKIP_PREDICATE))
        return sorted(skips, key=lambda skip: skip.time)

    def read_notes(self, predicate: str) -> set[str]:
        """Return the pipeline's values of `predicate`."""
        self._storage.refresh_state()
        unwritten_values = (value for key, value in self._unwritten_notes if key == predicate)
        return {*self._get_slots(predicate).values(), *unwritten_values}

    def read_other_pipelines(self) -> list[tuple[str, CursorRecord]]:
        """Return the records of the log's other pipelines, with their names."""
        self._storage.refresh_state()
        return self.get_other_pipelines()

    def get_other_pipelines(self) -> list[tuple[str, CursorRecord]]:
        """Like `read_other_pipelines`, as of the storage's last refresh."""
        groups = [g for g in self._storage.state.list_groups() if len(g) == _HASH_LENGTH]
        return [*filter(None, (self._parse_record(g) for g in groups if g != self._group))]

    def encode_position(self, position: Position | None, token: str) -> dict[str, str]:
        """Return the state that moves the cursor to `position`."""
        fields = {"position": position and position.to_json(), "token": token}
        return {f"{self._group}-cursor": _encode_json(fields)}

    def encode_additions(self, update: CursorUpdate) -> dict[str, str]:
        """Return the state for the first patch of `update`: changed fields, skips and notes."""
        fields = _decode_json(update.new.term) | {"name": self.name}
        del fields["position"], fields["token"]
        state, text = {}, _encode_json(fields)
        if self._storage.state.get_group(self._group).get("pipeline") != terms.format_literal(text):
            state[f"{self._group}-pipeline"] = text
        skip_notes = [(_SKIP_PREDICATE, skip.term) for skip in update.skips]
        notes = [*self._unwritten_notes, *skip_notes, *update.added_notes]
        for predicate, values in _group_notes(notes).items():
            slots = self._get_slots(predicate)
            free_slots = (slot for slot in map(str, count()) if slot not in slots)
            for value in sorted(values.difference(slots.values())):
                key = f"{self._get_note_group(predicate)}-{next(free_slots)}"
                state[key] = terms.parse_literal(value).lexical
        return state

    def encode_deleted_notes(self, notes: Iterable[Note]) -> dict[str, str]:
        """Return the state that deletes `notes`."""
        return {
            f"{self._get_note_group(predicate)}-{slot}": ""
            for predicate, values in _group_notes(list(notes)).items()
            for slot, value in self._get_slots(predicate).items()
            if value in values
        }

    def _may_be_trimmed(self) -> bool:
        storage = self._storage
        return storage.may_have_lost_cursors() and not storage.state.get_group(self._group)

    def _get_note_group(self, predicate: str) -> str:
        return f"{self._group}-{hash_name(predicate)}"

    def _get_slots(self, predicate: str) -> dict[str, str]:
        return dict(self._storage.state.get_group(self._get_note_group(predicate)))

    def _parse_record(self, group: str) -> tuple[str, CursorRecord] | None:
        values = self._storage.state.get_group(group)
        if "cursor" not in values or "pipeline" not in values:
            return None
        try:
            fields = _decode_json(values["pipeline"]) | _decode_json(values["cursor"])
            return fields.pop("name"), CursorRecord.from_literal(
                terms.format_literal(json.dumps(fields))
            )
        except (ValueError, LookupError, TypeError):
            raise build_invalid_record_error(values["cursor"]) from None


def _group_notes(notes: Sequence[Note]) -> dict[str, set[str]]:
    values_by_predicate = defaultdict(set)
    for predicate, value in notes:
        values_by_predicate[predicate].add(value)
    return values_by_predicate


def _encode_json(fields: dict[str, Any]) -> str:
    return json.dumps(fields, separators=(",", ":"))


def _decode_json(term: str) -> Any:
    return json.loads(terms.parse_literal(term).lexical)
