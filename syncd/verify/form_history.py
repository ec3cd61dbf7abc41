"""Reads from a log which lexical forms of a value it has added, where the store cannot show it."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from typing import TYPE_CHECKING, TypeVar

from syncd.errors import ConfigError, DataError, UsageError, Waiting
from syncd.remedies import Remedy, ResetPipeline, SetOption
from syncd.replication.cursor_record import CursorRecord
from syncd.replication.literals.notes import ValueId
from syncd.replication.pipeline import Pipeline
from syncd.replication.value_conflicts import may_have_lexical_variants
from syncd.state.dead_letters import DeadLetterFile
from syncd.terms import Row
from syncd.terms.lexical_forms import FormSet, NetEffect
from syncd.terms.literal_values import LiteralMerging, parse_literal
from syncd.terms.style_detection import detect_style
from syncd.verify.log_replay import LogReplayer, RetainedLogReplayer

if TYPE_CHECKING:
    import sqlite3

_Result = TypeVar("_Result")
_LOG_ERRORS = (DataError, UsageError, Waiting)


class ReplayedFormHistory:
    """Implements `FormHistory` by a replay into a temporary database.

    `build_pipeline` returns a read-only pipeline with a source of its own and a shared store.
    If the replica's whole history is unavailable, the retained part of the log is replayed.
    """

    def __init__(
        self,
        build_pipeline: Callable[[], Pipeline],
        dead_letters: DeadLetterFile,
        has_snapshot: bool,
    ) -> None:
        self.has_snapshot = has_snapshot
        self.is_complete = False
        self._build_pipeline = build_pipeline
        self._dead_letters = dead_letters
        self._resources = ExitStack()
        self._replayer: LogReplayer | None = None
        self._database: sqlite3.Connection | None = None

    def list_styles(self) -> list[tuple[str, str, str | None]]:
        """Return each distinct predicate, partition and style that the log has added, in order."""
        self.close()
        try:
            return self._replay_log(_collect_styles) or []
        finally:
            self.close()

    def list_forms(self) -> Iterator[tuple[ValueId, FormSet]]:
        """Yield each value that the log holds, with its forms."""
        database, query = self._replay_log(self._update_database), "SELECT * FROM forms"
        for encoded_id, encoded_forms in database.execute(query) if database else ():
            if (forms := _decode_forms(encoded_forms)).added:
                yield ValueId(*json.loads(encoded_id)), forms

    def read_forms(self, noted: Mapping[ValueId, FormSet]) -> dict[ValueId, FormSet]:
        """Return the log's forms of the values in `noted`, or raise `DataError` if unknown."""
        database, form_sets = self._replay_log(self._update_database), {}
        for value_id in sorted(noted):
            forms = form_sets[value_id] = (
                _select_forms(database, value_id) if database else FormSet()
            )
            if not self.is_complete:
                # Only a form that the note lacks explains why the store already had the value.
                if forms.added <= noted[value_id].added:
                    raise _build_unknown_forms_error(value_id, self.has_snapshot)
                forms.allow_unknown_forms()
        return form_sets

    def close(self) -> None:
        """Discard the replay."""
        self._replayer = self._database = None
        self._resources.close()

    def _replay_log(self, consume: Callable[[LogReplayer], _Result]) -> _Result | None:
        """Return the result for the longest history that leads to the cursor, if there is one."""
        try:
            with suppress(*_LOG_ERRORS):
                if not (self._replayer and self.is_complete):
                    self._replayer = self._open_replayer(LogReplayer)
                record = self._replayer.read_cursor()[0]
                if self._can_replay_all(record):
                    self.is_complete = True
                    try:
                        return consume(self._replayer)
                    except ConfigError:  # A dump may be deleted once syncd has loaded it.
                        if not (record.origin and record.origin["snapshot"]):
                            raise
            self.is_complete = False
            with suppress(*_LOG_ERRORS):
                replayer = self._open_replayer(RetainedLogReplayer)
                # A transformer's output depends on all earlier transactions.
                if not replayer.pipeline.transaction_reader.states:
                    return consume(replayer)
        except BaseException:
            self.close()
            raise
        self.close()
        return None

    def _can_replay_all(self, record: CursorRecord) -> bool:
        """Return whether the data that preceded the log, if any, is in the snapshot."""
        origin = record.origin or {}
        if self.has_snapshot:
            return bool(record.position)
        return not (origin.get("start_at") or origin.get("snapshot") or record.epoch)

    def _open_replayer(self, replayer_type: type[LogReplayer]) -> LogReplayer:
        self.close()
        pipeline = self._build_pipeline()
        self._resources.callback(pipeline.source.close)
        for state in pipeline.transaction_reader.states:
            self._resources.callback(state.close)
        return replayer_type(pipeline, self._dead_letters)

    def _update_database(self, replayer: LogReplayer) -> "sqlite3.Connection":
        if self._database is None:
            import sqlite3  # Slow to import.

            # With no name, SQLite uses a temporary file. The daemon's steps use several threads.
            self._database = sqlite3.connect("", check_same_thread=False)
            self._resources.enter_context(closing(self._database))
            self._database.execute("CREATE TABLE forms (value_id TEXT PRIMARY KEY, forms TEXT)")
        merging = replayer.pipeline.store.dialect.merging
        for rows in replayer.replay_applied():
            _apply_transaction(self._database, rows, merging)
        return self._database


def _collect_styles(replayer: LogReplayer) -> list[tuple[str, str, str | None]]:
    merging = replayer.pipeline.store.dialect.merging
    detected = {
        (p, detect_style(o, merging)): None
        for rows in replayer.replay_applied()
        for op, _, p, o, _ in rows
        if op == "A" and may_have_lexical_variants(o)
    }
    return [(p, *style) for p, style in detected if style]


def _apply_transaction(
    database: "sqlite3.Connection", rows: list[Row], merging: LiteralMerging
) -> None:
    effects: defaultdict[ValueId, NetEffect] = defaultdict(NetEffect)
    for op, s, p, o, g in rows:
        if may_have_lexical_variants(o) and (value := parse_literal(o, merging)):
            effects[ValueId(s, p, value.key, g)].add_row(op, o)
    for value_id, effect in effects.items():
        forms = _select_forms(database, value_id)
        forms.apply_effect(effect)
        encoded_forms = json.dumps([[*forms.added], [*forms.deleted]])
        database.execute("REPLACE INTO forms VALUES (?, ?)", (json.dumps(value_id), encoded_forms))


def _select_forms(database: "sqlite3.Connection", value_id: ValueId) -> FormSet:
    query = "SELECT forms FROM forms WHERE value_id = ?"
    row = database.execute(query, [json.dumps(value_id)]).fetchone()
    return _decode_forms(row[0]) if row else FormSet()


def _decode_forms(encoded_forms: str) -> FormSet:
    return FormSet(*map(set, json.loads(encoded_forms)))


def _build_unknown_forms_error(value_id: ValueId, has_snapshot: bool) -> DataError:
    remedies: list[Remedy] = [
        SetOption("snapshot", "FILE", purpose="To read the forms from the dump that was loaded"),
        SetOption("literal-equality", "value", purpose="To let any delete remove its value"),
        ResetPipeline(True, purpose="To rebuild the graph from a snapshot or a complete log"),
    ]
    return DataError(
        f"cannot determine whether a delete removes the last lexical form of {value_id.s} "
        f"{value_id.p} ({value_id.key}): the value may be older than the cursor, and the log "
        "does not contain all of the replica's earlier data",
        code="lexical-forms-unknown",
        hint="If the log was trimmed, restore its earlier transactions.",
        remedies=remedies[has_snapshot:],
    )
