"""Checks the cursor records against the pipeline's settings, its name and other pipelines."""

import json
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from syncd.errors import ConfigError, DataError, SyncdError
from syncd.remedies import ResetPipeline, RunCommand, SeekCursor, SetOption
from syncd.replication.cursor_record import CursorRecord
from syncd.replication.literal_styles import has_mixed_styles
from syncd.replication.target import Cursor, Target
from syncd.sources.base import PatchSource

_REQUIRED_FLAGS = {"blank-nodes": "used", "patch-labels": "used", "plain-labels": "plain"}
"""Settings that affect the data only once the record has this blank node flag."""


def list_changed_settings(
    record: CursorRecord, settings: dict[str, Any], target: Target
) -> list[str]:
    """Describe each change that would make new data inconsistent with the data in `target`."""
    if record.position is None:
        return []
    return [
        f"{key} was {json.dumps(old_value)}, and is now {json.dumps(settings.get(key))}"
        for key in sorted({*record.settings, *settings})
        if (old_value := record.settings.get(key)) != settings.get(key)
        and (key not in _REQUIRED_FLAGS or _REQUIRED_FLAGS[key] in record.blank_nodes)
        and not (old_value is None and _is_safe_to_add(key, record, target))
    ]


def _is_safe_to_add(key: str, record: CursorRecord, target: Target) -> bool:
    if key == "literal-equality":  # Until styles are mixed, both rules give the same data.
        return not has_mixed_styles(record.literal_styles)
    if key == "default-graph":
        return not target.has_default_graph
    # Until one of these was set, a document that needs it halted the pipeline.
    return key.partition(" ")[0] in ("base", "context")


def build_settings_drift_error(changes: list[str]) -> ConfigError:
    """Return the error for `changes`, a result of `list_changed_settings`."""
    return ConfigError(
        f"the settings differ from those in the cursor record: {'; '.join(changes)}",
        code="settings-changed",
        hint="Restore the recorded settings.",
        remedies=[
            ResetPipeline(True, purpose="To replicate again from the start"),
            RunCommand(
                "sync", ("--accept-change",), purpose="To continue, with existing data unchanged"
            ),
        ],
    )


def check_single_epoch(records: list[CursorRecord], target_name: str) -> None:
    """Raise `DataError` if a write raced with a seek."""
    if len(epochs := {record.epoch for record in records}) > 1:
        raise DataError(
            f"a write raced with a seek, so the cursor has records of the epochs {sorted(epochs)}",
            code="epoch-conflict",
            where=target_name,
            remedies=[SeekCursor(purpose="Repeat the seek")],
        )


def check_skolem_base_unused(
    cursor: Cursor, settings: dict[str, Any], siblings: Collection[str]
) -> None:
    """Raise `ConfigError` if a pipeline outside `siblings` uses the same skolem base."""
    base = settings.get("blank-nodes")
    for name, record in cursor.read_other_pipelines():
        uses_base = record.blank_nodes and record.settings.get("blank-nodes") == base
        if uses_base and name not in siblings:
            raise ConfigError(
                f"this log and the pipeline {name!r} both write blank nodes to the same store; "
                "equal labels would merge",
                code="blank-node-collision",
                remedies=[
                    SetOption("skolem-base", "urn:example:genid:", purpose="To separate them"),
                    SetOption("global-bnode-identity", purpose="If they are the same nodes"),
                ],
            )


def check_not_renamed(cursor: Cursor, log: PatchSource, settings: dict[str, Any]) -> None:
    """Raise `ConfigError` if another pipeline follows `log`, which would be applied twice."""
    for name, record in cursor.read_other_pipelines():
        position, located = record.position, None
        if not (position and position.fingerprint.strip("0") and record.settings == settings):
            continue
        with suppress(SyncdError):
            located = log.locate_position(position.display_name)
        if located and located.fingerprint == position.fingerprint:
            raise ConfigError(
                f"the store already follows this log, under the name {name!r}",
                code="pipeline-renamed",
                hint="To apply it again from its start, set a different pipeline name and, with "
                "versioning, another version-graph.",
                remedies=[SetOption("name", name, purpose="To continue from that cursor")],
            )
