"""Reads all quads of a store that is a source, without losing or inventing one."""

from collections.abc import Collection, Iterable, Iterator
from itertools import groupby, zip_longest

from syncd import terms
from syncd.capture.base import CaptureContext
from syncd.diff.components import has_blank_node
from syncd.errors import DataError, Refused, RequestTooLargeError, Unavailable
from syncd.filesystem.external_sort import ExternalSorter, align_lines, split_batches
from syncd.stores.base import Store
from syncd.stores.quad_scanner import QuadScanner
from syncd.stores.remote import RemoteStore

_SUBJECT_BATCH_SIZE = 200
_PROGRESS_INTERVAL_LINES = 5000
_BLANK_NODE_FILTER = "FILTER(isBlank(?s) || isBlank(?o) || (BOUND(?g) && isBlank(?g)))"


class _CountingSorter(ExternalSorter):
    def __init__(self, context: CaptureContext) -> None:
        super().__init__()
        self._context = context
        self._line_count = 0

    def extend(self, lines: Iterable[str]) -> None:
        super().extend(batch := list(lines))
        self._line_count += len(batch)
        if self._line_count % _PROGRESS_INTERVAL_LINES < len(batch):
            self._context.report_progress("quads read", self._line_count, None)


class EndpointScanner(QuadScanner):
    """Reads `graphs`, or all graphs for `None`, in one request if the store's limits allow it."""

    def __init__(
        self,
        store: Store,
        state_graph: str,
        graphs: Collection[str] | None,
        context: CaptureContext,
    ) -> None:
        super().__init__(store, state_graph, _CountingSorter(context), native=False)
        if isinstance(store, RemoteStore) and store.dialect.name in ("oxigraph", "generic"):
            self.default_is_union = self.default_is_union or store.describes_union_default_graph()
        self._reads_tsv = False  # A second read, as JSON, would mix two states of the source.
        self._graphs = graphs
        self._context = context
        self._patterns = list(self._build_patterns(graphs))
        # Blank node labels are valid within one response only, so all patterns go in one query.
        self._union = " UNION ".join(f"{{ {pattern} }}" for pattern in self._patterns)

    def scan_lines(self) -> Iterator[str]:
        """Yield each quad line at least once, in no particular order."""
        if not self._patterns:
            return
        with self._lines:
            try:
                self._read_pattern(self._union)
            except RequestTooLargeError:
                self._lines.close()
                yield from self._scan_in_parts()
            else:
                yield from self._lines

    def _scan_in_parts(self) -> Iterator[str]:
        self.scan_graphs(self._graphs, _list_subjects(self._read_old_lines()), all_subjects=True)
        has_blank_nodes = False
        with ExternalSorter() as missing_lines:
            old_lines = ((line, "") for line in self._context.read_lines())
            for line, _, is_read in align_lines(old_lines, self._lines):
                if has_blank_node(line):
                    has_blank_nodes = True
                elif is_read:
                    yield line
                else:
                    missing_lines.add(line)
            self._lines.close()
            yield from self._find_present_lines(missing_lines)
        if has_blank_nodes:
            yield from self._read_blank_node_lines()

    def _read_old_lines(self) -> Iterator[str]:
        return (line for line in self._context.read_lines() if not has_blank_node(line))

    def _find_present_lines(self, lines: ExternalSorter) -> Iterator[str]:
        """Query the subjects of `lines` again, and yield their lines that have no blank node."""
        for subjects in split_batches(_list_subjects(lines), _SUBJECT_BATCH_SIZE):
            for pattern in self._patterns:
                self._read_all_subjects(pattern, subjects)
        yield from (line for line in self._lines if not has_blank_node(line))
        self._lines.close()

    def _read_all_subjects(self, pattern: str, subjects: list[str]) -> None:
        try:
            self._read_pattern(f"VALUES ?s {{ {' '.join(subjects)} }} {pattern}")
        except Refused:
            if len(subjects) > 1:
                self._read_all_subjects(pattern, subjects[: len(subjects) // 2])
                self._read_all_subjects(pattern, subjects[len(subjects) // 2 :])
            elif terms.is_iri(subjects[0]):  # A store may hold an IRI that it cannot parse.
                text = terms.format_literal(terms.parse_iri(subjects[0]))
                self._read_hash_range(f"{pattern} FILTER(STR(?s) = {text})")
            else:
                raise

    def _read_blank_node_lines(self) -> Iterator[str]:
        pattern = f"{self._union} {_BLANK_NODE_FILTER}"
        try:
            self._read_pattern(pattern)
        except RequestTooLargeError:
            if self._store.dialect.name != "virtuoso":
                raise DataError(
                    "the quads with blank nodes exceed the endpoint's result limit, and "
                    f"dialect {self._store.dialect.name!r} scopes their labels to one result",
                    code="source-blank-nodes-unreadable",
                    where=self._store.name,
                    hint="Raise the endpoint's limit, select fewer graphs, or mirror a dump.",
                ) from None
            self._read_stable_blank_nodes(pattern)
        return iter(self._lines)

    def _read_stable_blank_nodes(self, pattern: str) -> None:
        """Virtuoso's labels are permanent, so two equal scans show that no structure is partial."""
        with ExternalSorter() as first_scan:
            self._lines.close()
            self._read_hash_range(pattern)
            first_scan.extend(self._lines)
            self._lines.close()
            self._read_hash_range(pattern)
            if any(first != second for first, second in zip_longest(first_scan, self._lines)):
                raise Unavailable(
                    "the quads with blank nodes changed while they were read in several requests",
                    code="source-changed-during-scan",
                    where=self._store.name,
                    hint="Try again, or raise the endpoint's result limit.",
                )


def _list_subjects(lines: Iterable[str]) -> Iterator[str]:
    return (subject for subject, _ in groupby(line.split("\t", 2)[1] for line in lines))
