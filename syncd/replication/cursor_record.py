"""The stored formats of cursor records, skip records and notes: one JSON literal each."""

import json
import secrets
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from syncd import terms
from syncd.errors import ConfigError, DataError, truncate_text
from syncd.position import Position, SortKey, get_sort_key
from syncd.remedies import ResetPipeline
from syncd.replication.literal_styles import StyleTable

FORMAT = 2
ALL_NAMED_GRAPHS = "*"
"""In `prefilled_graphs`, it stands for every named graph."""
_SKIP_FORMAT = 1
_NOTE_FORMAT = 1
_RESET_MARKER_PREFIX = '"reset:'

_Parsed = TypeVar("_Parsed")


@dataclass(frozen=True)
class CursorRecord:
    """A pipeline's position and settings. Each write replaces it by one with a new `token`."""

    epoch: int
    position: Position | None
    settings: dict[str, Any]
    """The settings that determine the replicated data."""
    blank_nodes: tuple[str, ...] = ()
    """"claimed": it is about to use its skolem base. "used": it has. "plain": in plain RDF."""
    writer: str = ""
    """The daemon that wrote it; empty for a command."""
    token: str = field(default_factory=lambda: secrets.token_hex(8))
    stored: str = ""
    """The literal as the store returned it, by which alone it is matched and deleted."""
    origin: dict[str, Any] | None = None
    """Where replication began, if not at the log's start: see `ReplicaOrigin`."""
    reached: SortKey | None = None
    """The highest sort key before a seek."""
    upgraded_at: SortKey | None = None
    """The highest sort key that a writer of format 1 reached, or `None` if it applied nothing."""
    log_covers_history: bool = True
    """False once a seek has left a position that the log is not known to contain."""
    prefilled_graphs: tuple[str, ...] = ()
    """The graphs that held data when the cursor was created: see `prefilled_graphs`."""
    literal_styles: StyleTable = field(default_factory=dict)
    """The styles of the typed literals that the log has added: see `literal_styles`."""
    form_backfill: str = ""
    """Set once the forms of earlier data are recorded: see `FormBackfill`."""

    @property
    def is_form_history_incomplete(self) -> bool:
        """Whether `FormBackfill` found a log that lacks some of the earlier data."""
        return self.form_backfill not in ("", "final")

    @property
    def sort_key(self) -> SortKey:
        """The sort key of `position`."""
        return get_sort_key(self.position)

    @cached_property
    def term(self) -> str:
        """The stored literal."""
        return self.stored or _encode_literal(
            {
                "format": FORMAT,
                "epoch": self.epoch,
                "position": self.position and self.position.to_json(),
                "settings": self.settings,
                "blank_nodes": self.blank_nodes,
                "writer": self.writer,
                "token": self.token,
                "origin": self.origin,
                "reached": self.reached,
                "log_covers_history": self.log_covers_history,
                "upgraded_at": self.upgraded_at,
                **({"prefilled_graphs": self.prefilled_graphs} if self.prefilled_graphs else {}),
                **({"literal_styles": self.literal_styles} if self.literal_styles else {}),
                **({"form_backfill": self.form_backfill} if self.form_backfill else {}),
            }
        )

    def copy_with_new_token(self, **changes: Any) -> "CursorRecord":
        """Return a distinct record with the fields in `changes` replaced."""
        return replace(self, token=secrets.token_hex(8), stored="", **changes)

    @classmethod
    def from_literal(cls, term: str) -> "CursorRecord":
        """Parse a stored literal of any supported format."""
        try:
            fields = _decode_literal(term, "cursor record", FORMAT)
            position = fields["position"] and Position.from_json(fields["position"])
            reached = fields["reached"] and tuple(fields["reached"])
            if fields["format"] == 1:
                upgraded_at = max(
                    filter(None, (position and position.sort_key, reached)), default=None
                )
                # Format 1 did not record which graphs held data before its cursor.
                prefilled_graphs: tuple[str, ...] = (ALL_NAMED_GRAPHS, "")
            else:
                upgraded_at = fields["upgraded_at"] and tuple(fields["upgraded_at"])
                prefilled_graphs = tuple(fields.get("prefilled_graphs", ()))
            return cls(
                fields["epoch"],
                position,
                fields["settings"],
                tuple(fields["blank_nodes"]),
                fields["writer"],
                fields["token"],
                term,
                fields["origin"],
                reached,
                upgraded_at,
                # Format 1 did not record whether a seek, which raises the epoch, changed the log.
                log_covers_history=fields.get("log_covers_history", fields["epoch"] == 0),
                prefilled_graphs=prefilled_graphs,
                literal_styles=fields.get("literal_styles", {}),
                form_backfill=fields.get("form_backfill", ""),
            )
        except (ValueError, LookupError, TypeError):
            raise build_invalid_record_error(term) from None


def create_reset_marker() -> str:
    """Return a unique literal, which voids the pipeline's records while it is among them."""
    return f'{_RESET_MARKER_PREFIX}{secrets.token_hex(8)}"'


def is_reset_marker(term: str) -> bool:
    """Return whether `term` was returned by `create_reset_marker`."""
    return term.startswith(_RESET_MARKER_PREFIX)


def get_max_sort_key(records: Iterable[CursorRecord]) -> SortKey:
    """Return the highest sort key whose transaction may have reached the store."""
    return max(max(record.sort_key, record.reached or record.sort_key) for record in records)


class SkipRecord(NamedTuple):
    """A transaction that an operator skipped, which every replay must skip too."""

    key: str
    """The key of the position after the transaction."""
    at: str
    rows_only: bool
    cause: str
    time: str

    @property
    def term(self) -> str:
        """The stored literal."""
        return _encode_literal({"format": _SKIP_FORMAT, **self.to_json()})

    def to_json(self) -> dict[str, Any]:
        """Return the fields of the stored note, which `--json` also prints."""
        return {
            "key": self.key,
            "at": self.at,
            "rows_only": self.rows_only,
            "cause": self.cause,
            "time": self.time,
        }

    @classmethod
    def from_literal(cls, term: str) -> "SkipRecord":
        """Parse a stored literal."""
        try:
            fields = _decode_literal(term, "skip record", _SKIP_FORMAT)
            return cls(
                key=fields["key"],
                at=fields["at"],
                rows_only=fields["rows_only"],
                cause=fields["cause"],
                time=fields["time"],
            )
        except (ValueError, LookupError, TypeError):
            raise build_invalid_record_error(term) from None


def encode_note(fields: dict[str, Any]) -> str:
    """Return `fields` as a JSON literal with a format number."""
    return _encode_literal({"format": _NOTE_FORMAT, **fields})


def decode_note(term: str, parse_fields: Callable[[dict[str, Any]], _Parsed]) -> _Parsed:
    """Parse a literal that `encode_note` wrote. Raises `DataError` for any other term."""
    try:
        return parse_fields(_decode_literal(term, "state graph record", _NOTE_FORMAT))
    except (ValueError, LookupError, TypeError):
        raise DataError(
            f"the state graph contains a value that syncd did not write: {truncate_text(term)}",
            code="invalid-state-record",
            hint="Delete that triple.",
        ) from None


def _encode_literal(fields: dict[str, Any]) -> str:
    return terms.format_literal(json.dumps(fields, separators=(",", ":")))


def _decode_literal(term: str, record_type: str, max_format: int) -> Any:
    fields = json.loads(terms.parse_literal(term).lexical)
    if fields["format"] > max_format:
        raise build_newer_format_error(record_type, fields["format"], max_format)
    return fields


def build_newer_format_error(
    record_type: str, format_number: object, max_format: int
) -> ConfigError:
    """Return the error for stored state whose format this version cannot read."""
    return ConfigError(
        f"a newer syncd wrote the {record_type}: its format is {format_number}, "
        f"and the highest supported format is {max_format}",
        code="newer-state-format",
        hint="Upgrade syncd.",
    )


def build_invalid_record_error(term: str) -> DataError:
    """Return the error for a literal in the state graph that cannot be parsed."""
    return DataError(
        f"the state graph contains a record that syncd did not write: {truncate_text(term)}",
        code="invalid-state-record",
        hint="Delete that triple.",
        remedies=[ResetPipeline(purpose="To start again")],
    )
