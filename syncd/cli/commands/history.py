"""`syncd history`."""

import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta
from json import dumps
from tempfile import TemporaryFile
from typing import Any

import click

from syncd import terms
from syncd.cli.decorators import store_command
from syncd.cli.output import json_option
from syncd.cli.pipeline_selection import PipelineSelection
from syncd.config.store_factory import open_target
from syncd.config.version_properties import read_version_properties
from syncd.config.versioning_settings import (
    VERSION_OBJECT_CREATOR,
)
from syncd.errors import UsageError, escape_control_characters
from syncd.formats.rdf.nquads_writer import format_nquads_line
from syncd.operations.formatting import format_count
from syncd.operations.history.catalog import VersionCatalog, VersionEntry
from syncd.operations.history.reader import HistoryReader, Version, VersionChange
from syncd.replication.interrupted_writes import check_no_interrupted_write
from syncd.stores.base import Store
from syncd.terms import TermError
from syncd.transforms.versioning.version_state import VersionProperties
from syncd.transforms.versioning.vocabulary import (
    GENERATED_AT,
    VERSION_OF,
    abbreviate_iri,
    expand_iri,
)

_PROPERTY_OPTION: dict[str, Any] = {
    "metavar": "IRI",
    "show_default": True,
    "help": "Used if neither the store nor the configuration specifies it.",
}
_ALL_MEMBERS = "*"


@store_command(
    "IRI", "The member's own IRI. Omit it, or specify '*', for all members.", optional=True
)
@click.option("--at", metavar="TIME", help="Print the state at TIME, as N-Quads.")
@click.option("--since", metavar="TIME", help="List the changes at or after TIME.")
@click.option("--generated-at-property", "generated_at", default=GENERATED_AT, **_PROPERTY_OPTION)
@click.option("--version-of-property", "version_of", default=VERSION_OF, **_PROPERTY_OPTION)
@json_option
def history(
    selection: PipelineSelection,
    argument: str | None,
    at: str | None,
    since: str | None,
    generated_at: str,
    version_of: str,
    as_json: bool,
) -> None:
    """List a member's versions, with what changed in each.

    TIME is in UTC unless it names a zone. A date alone means the end of that day for --at, and
    its start for --since.

    \b
    Examples:
      syncd history ./store https://shop.example/product/kettle
      syncd history ./store https://shop.example/product/kettle --at 2024-03-01T12:00:00+01:00
      syncd history ./store --at 2024-03-01
      syncd history ./store --since 2024-03-01
    """
    member = argument
    if at is not None and since is not None:
        raise UsageError("--at and --since are mutually exclusive", code="invalid-usage")
    if member is None and at is None and since is None:
        hint = "For example: syncd history TARGET IRI, or syncd history TARGET --at TIME"
        raise UsageError(
            "IRI is missing, and neither --at nor --since is given", code="invalid-usage", hint=hint
        )
    try:
        if member is None or member == _ALL_MEMBERS:
            member = None
        else:
            member = terms.format_iri(member.removeprefix("<").removesuffix(">"))
        default_properties = VersionProperties(expand_iri(generated_at), expand_iri(version_of))
    except TermError as error:
        raise UsageError(
            str(error), code="invalid-usage", hint="For example: syncd history TARGET IRI"
        ) from None
    at_time = None if at is None else _parse_time("--at", at)
    since_time = None if since is None else _parse_time("--since", since)
    settings = selection.activate_store()
    fields = {"member": member and member[1:-1]}
    records: Iterable[dict[str, Any]]
    # The output is spooled, so that an error prints nothing and a slow reader locks no store.
    with TemporaryFile("w+", encoding="utf-8", newline="") as spool:
        with (
            closing(open_target(settings.target)) as store,
            closing(
                VersionCatalog(
                    store, [*read_version_properties(store, settings), default_properties], member
                )
            ) as catalog,
        ):
            check_no_interrupted_write(store, settings.state_graph)
            _check_not_empty(catalog, member, store)
            reader = HistoryReader(store, catalog)
            if at_time is None:
                steps = reader.read_changes(since_time)
                fields |= {"since": since_time.isoformat()} if since_time else {}
                records, chunks = map(_build_step_json, steps), _format_steps(steps)
            else:
                versions = reader.read_states(at_time)
                fields["at"] = at_time.isoformat()
                records, chunks = _build_states_json(versions), _format_states(versions, member)
            spool.writelines(_format_json(fields, records) if as_json else chunks)
        spool.seek(0)
        while text := spool.read(1 << 16):
            print(text, end="")


def _check_not_empty(catalog: VersionCatalog, member: str | None, store: Store) -> None:
    if not any(catalog):
        hint = "Specify the member's full IRI, or TARGET '*' for all members. " if member else ""
        raise UsageError(
            f"the store contains no version of {member or 'any member'}",
            code="history-not-found",
            where=store.name,
            hint=f"{hint}The pipeline needs the transformer {VERSION_OBJECT_CREATOR}.",
        )


def _parse_time(option: str, text: str) -> datetime:
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        hint = "Write it as 2024-03-01 or 2024-03-01T12:00:00+01:00."
        raise UsageError(
            f"{option} {text} is not an ISO 8601 date or time", code="invalid-usage", hint=hint
        ) from None
    if option == "--at" and re.fullmatch(r"[\d-]{8,10}", text):
        time += timedelta(days=1, microseconds=-1)
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def _format_json(fields: dict[str, Any], records: Iterable[dict[str, Any]]) -> Iterator[str]:
    """Yield one JSON object in chunks: `fields`, and `records` as its `versions`."""
    yield dumps(fields | {"versions": []}).removesuffix("]}")
    for index, record in enumerate(records):
        yield f"{', ' if index else ''}{dumps(record)}"
    yield "]}\n"


def _format_steps(steps: Iterable[VersionChange]) -> Iterator[str]:
    for entry, change, added, deleted in steps:
        name, graph = entry.name, entry.graph
        lines = [f"{name.timestamp}  {change}  {name.term}{graph and f' in {graph}'}"]
        if entry.shares_timestamp:
            lines.append("  (shares its timestamp with another version)")
        if entry.effective_time != name.instant:
            effective_time = entry.effective_time.isoformat()
            lines.append(f"  (effective from {effective_time}, the time of an earlier version)")
        if entry.deleted_count:
            lines.append(
                f"  (keep-versions deleted {format_count(entry.deleted_count, 'earlier version')})"
            )
        if change != "deleted":
            changes = [(text, "-") for text in deleted] + [(text, "+") for text in added]
            changes.sort(key=lambda change: change[0].partition(" ")[0])
            lines += [f"  {sign} {abbreviate_iri(text)}" for text, sign in changes]
        yield from (f"{escape_control_characters(line)}\n" for line in lines)


def _format_states(versions: Iterable[Version], member: str | None) -> Iterator[str]:
    """Yield the N-Quads of `versions`, and write notes on them to stderr."""
    state_count = shared_count = 0
    reason = "did not exist yet"
    for version in versions:
        if version.description:
            state_count += 1
            shared_count += version.entry.shares_timestamp
            yield _format_nquads(version)
        else:
            reason = f"was deleted at {version.entry.name.timestamp}"
    if not state_count:
        note = f"{member} {reason}" if member else "no member existed at that time"
        click.echo(escape_control_characters(note), err=True)
    if shared_count:
        count = format_count(shared_count, "version")
        click.echo(f"note: the timestamp of {count} is shared with another version", err=True)


def _format_nquads(version: Version) -> str:
    triples = ((s, p, o) for s, pairs in version.description.items() for p, o in pairs)
    return "".join(format_nquads_line(*triple, version.entry.graph) for triple in triples)


def _build_states_json(versions: Iterable[Version]) -> Iterator[dict[str, Any]]:
    for version in versions:
        if version.description:
            yield _build_entry_json(version.entry) | {"nquads": _format_nquads(version)}


def _build_step_json(step: VersionChange) -> dict[str, Any]:
    changes = {"change": step.change, "added": step.added, "deleted": step.deleted}
    return _build_entry_json(step.entry) | changes


def _build_entry_json(entry: VersionEntry) -> dict[str, Any]:
    return {
        "version": entry.name.term[1:-1],
        "member": entry.member[1:-1],
        "time": entry.name.timestamp,
        "graph": entry.graph[1:-1] or None,
        "effective_time": entry.effective_time.isoformat(),
        "shares_timestamp": entry.shares_timestamp,
        "deleted_versions": entry.deleted_count,
    }
