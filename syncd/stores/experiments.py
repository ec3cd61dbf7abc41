"""Experiments that test a server's behaviour with probe triples, and then delete them."""

import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import quote

from syncd import terms
from syncd.errors import ConfigError, Refused, SyncdError
from syncd.formats.sparql_update import NetChanges, build_data_operations
from syncd.stores.base import Store
from syncd.stores.failures import StoreFailure, UnrecognisedFailure
from syncd.stores.update_templates import ConditionalUpdate, UpdateTemplate
from syncd.terms import Row

_MAX_ATTEMPTS = 3
_PROBE_PREDICATE = "<urn:syncd:probe>"
_SUBJECT_PREFIX = "urn:syncd:probe:"
_MAX_PROBE_AGE_SECONDS = 600


class ProbeNotStoredError(Exception):
    """The store does not hold the probe triples that it acknowledged."""


class Experiments:
    """Runs experiments on `store` with requests built by `template`.

    All probe triples of a pipeline share one subject, so each experiment also deletes those that
    a killed process left. It can thereby delete those of a concurrent writer, which then retries.
    It deletes other pipelines' probe triples too, once they are _MAX_PROBE_AGE_SECONDS old.

    With a `cursor_row`, probe triples are inserted only while that row is present, so a delayed
    or duplicated request cannot restore them once the cursor has moved.
    """

    def __init__(
        self,
        store: Store,
        template: UpdateTemplate,
        state_graph: str,
        pipeline_name: str,
        cursor_row: Row | None = None,
    ) -> None:
        self._store = store
        self._template = template
        self._cursor_row = cursor_row
        name = quote(pipeline_name, safe="", errors="surrogateescape")
        self._subject = terms.format_iri(_SUBJECT_PREFIX + name)
        # Access rights may be per graph, so prefer the state graph, unless it would remain empty.
        creates_graph = store.dialect.keeps_empty_graphs and cursor_row is None
        self._graph = terms.format_iri(state_graph)
        if creates_graph and not store.select(
            f"SELECT ?p WHERE {{ GRAPH {self._graph} {{ ?s ?p ?o }} }} LIMIT 1"
        ):
            self._graph = self._subject

    def verify_stale_guard(self) -> None:
        """Raise `ConfigError` if a request whose guard is absent deletes or inserts anything."""
        if self._detect_effect(self._send_stale_request):
            raise ConfigError(
                "the store applied a request whose guard was stale, so a delayed request or a "
                "second writer could corrupt the data",
                code="guard-ignored",
                where=self._store.name,
                hint=f"The dialect is {self._store.dialect.name!r}. Check that setting, and that "
                "no proxy rewrites updates.",
            )

    def detect_union_default_graph(self) -> bool:
        """Return whether syncd's default-graph queries or deletes reach a named graph."""
        return self._detect_effect(self._access_default_graph)

    def _send_stale_request(self, probes: list[Row]) -> bool:
        guard, new_record, inserted = self._create_rows(3)
        payload = self._template.build_payload(NetChanges([("D", *probes[0][1:])], [inserted]))
        try:
            self._store.update(
                self._template.build_guarded(
                    ConditionalUpdate(guard, [new_record], payload, probes[1:])
                )
            )
        except (UnrecognisedFailure, StoreFailure, Refused):
            # Only an error response shows that the request arrived; a timeout propagates.
            if not self._template.fails_if_stale:
                raise
        return not self._read_probes().isdisjoint((new_record, inserted))

    def _access_default_graph(self, probes: list[Row]) -> bool:
        _, subject, predicate, value, _ = probes[0]
        query = f"SELECT ?p WHERE {{ {subject} ?p {value} }}"
        if not self._store.dialect.default_graph_name and self._store.select(query):
            return True
        payload = self._template.build_payload(
            NetChanges([("D", subject, predicate, value, "")], [])
        )
        self._store.update(self._template.build_unguarded(payload))
        return False

    def _detect_effect(self, action: Callable[[list[Row]], bool]) -> bool:
        """Insert probe triples, and return whether `action` deletes one or returns true."""
        try:
            has_effect = self._run_action(action)
        except BaseException:
            with suppress(SyncdError):
                self._delete_probes()
            raise
        self._delete_probes()
        return has_effect

    def _run_action(self, action: Callable[[list[Row]], bool]) -> bool:
        for _ in range(_MAX_ATTEMPTS):
            control, *probes = rows = self._create_rows(3)
            self._insert_probes(rows)
            if not self._read_probes().issuperset(rows):
                continue
            if action(probes):
                return True
            if self._read_probes().issuperset(probes):
                return False
            # A concurrent writer's cleanup would have deleted the control triple too.
            if control in self._read_probes():
                return True
        raise ProbeNotStoredError

    def _create_rows(self, row_count: int) -> list[Row]:
        now = int(time.time())
        values = (terms.format_literal(f"{now}-{secrets.token_hex(8)}") for _ in range(row_count))
        return [("A", self._subject, _PROBE_PREDICATE, value, self._graph) for value in values]

    def _insert_probes(self, rows: list[Row]) -> None:
        payload = self._template.build_payload(NetChanges([], rows))
        if self._cursor_row:
            self._store.update(
                self._template.build_guarded(ConditionalUpdate(self._cursor_row, [], payload, []))
            )
        else:
            self._store.update(self._template.build_unguarded(payload))

    def _read_probes(self) -> set[Row]:
        pattern = f"GRAPH ?g {{ {self._subject} {_PROBE_PREDICATE} ?o }}"
        solutions = self._store.select(f"SELECT ?g ?o WHERE {{ {pattern} }}")
        return {("A", self._subject, _PROBE_PREDICATE, row["o"], row["g"]) for row in solutions}

    def _delete_probes(self) -> None:
        query = f"SELECT ?g ?s ?o WHERE {{ GRAPH ?g {{ ?s {_PROBE_PREDICATE} ?o }} }}"
        rows: list[Row] = [
            ("D", row["s"], _PROBE_PREDICATE, row["o"], row["g"])
            for row in self._store.select(query)
            if row["s"] == self._subject or _is_expired_probe(row["s"], row["o"])
        ]
        operations = build_data_operations(
            NetChanges([row for row in rows if row[4] != row[1]], [])
        )
        probe_graphs = sorted({row[4] for row in rows if row[4] == row[1]})
        operations += [f"DROP SILENT GRAPH {graph}" for graph in probe_graphs]
        if operations:
            self._store.update(" ;\n".join(operations))


def _is_expired_probe(subject: str, value: str) -> bool:
    timestamp = value[1:].partition("-")[0]
    return (
        subject.startswith(f"<{_SUBJECT_PREFIX}")
        and timestamp.isdecimal()
        and float(timestamp) < time.time() - _MAX_PROBE_AGE_SECONDS
    )
