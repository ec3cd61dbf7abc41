"""Compares a store with the current content of a mirrored source, instead of its relay log."""

from dataclasses import replace

from syncd.capture.dataset import get_label_salt
from syncd.capture.endpoint_scanner import EndpointScanner
from syncd.capture.relay_entries import RelayEntries
from syncd.capture.relay_source import RelaySource
from syncd.diff.canonical_labels import canonicalize_labels
from syncd.diff.components import has_blank_node
from syncd.filesystem.external_sort import ExternalSorter, decode_row, encode_quad_lines
from syncd.position import format_position, get_position_key
from syncd.replication.cursor_record import CursorRecord
from syncd.replication.pipeline import Pipeline
from syncd.state.dead_letters import DeadLetterFile
from syncd.terms.blank_nodes import build_skolemiser, rename_blank_nodes
from syncd.verify.log_replay import LogReplayer


class LiveReplayer(LogReplayer):
    """Captures `source` into a temporary log, and replays up to that log's head."""

    def __init__(
        self, pipeline: Pipeline, dead_letters: DeadLetterFile, source: RelaySource
    ) -> None:
        self._source = source
        self.is_live = True
        self.has_cursor = bool(pipeline.read_records())
        source.prepare_verification(is_live=True)
        entries = RelayEntries(source.relay)
        self._head = entries.get_position(entries.head.version)
        super().__init__(pipeline, dead_letters)

    def read_cursor(self) -> list[CursorRecord]:
        """Return a record at the head, which keeps the display name of the store's cursor."""
        if self.records:
            return self.records
        record = CursorRecord(0, None, self.pipeline.settings)
        if self.has_cursor:
            record = super().read_cursor()[0]
            self.is_behind = get_position_key(record.position) != get_position_key(self._head)
        head = self._head and self._head._replace(display_name=format_position(record.position))
        self.records = [replace(record, position=head, reached=None)]
        return self.records

    def adapt_stored_lines(self, lines: ExternalSorter, state_graph: str) -> None:
        """Without a cursor, give the store's own blank nodes the labels that a capture would."""
        if self.has_cursor or not any(map(has_blank_node, lines)):
            return
        base = self.pipeline.settings["blank-nodes"]
        skolemise = str if base == "native" else build_skolemiser(base)
        context = replace(
            self._source.create_context(self._source.relay), read_lines=lambda: iter(())
        )
        salt = get_label_salt(self._source.capturer)
        lines.close()
        with ExternalSorter() as blank_lines:
            scanner = EndpointScanner(self.pipeline.store, state_graph, None, context)
            for line in scanner.scan_lines():
                (blank_lines if has_blank_node(line) else lines).add(line)
            for line in canonicalize_labels(blank_lines, salt):
                rows = rename_blank_nodes([decode_row("A", line)], skolemise)
                lines.extend(encode_quad_lines(rows))
