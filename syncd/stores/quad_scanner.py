"""Reads all the quads of a store, even if it truncates query results."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from hashlib import md5
from itertools import chain

from syncd import terms
from syncd.errors import Refused, RequestTooLargeError, Unavailable
from syncd.filesystem.external_sort import BATCH_SIZE, ExternalSorter, split_batches
from syncd.stores.base import ConcurrentQueryStore, ResultTruncatedError, Store, stream_bindings
from syncd.stores.oxigraph_tsv import TSV_RESULTS, TsvError, parse_quad_rows

_SUBJECT_BATCH_SIZE = 1000
_MIN_SLICED_ROW_COUNT = 20_000
_MAX_SLICE_COUNT = 2  # Each thread adds to the memory that RocksDB retains.
_BUCKET_DIGITS = 3
_HASH_DIGITS = 8
_SUBJECT_HASH = 'MD5(COALESCE(STR(?s), ""))'
_QUAD_HASH = "MD5(CONCAT({}))".format(", ".join(f'COALESCE(STR(?{v}), "")' for v in "gspo"))


class QuadScanner:
    """Adds each stored quad to `lines`, as tab-separated terms."""

    def __init__(self, store: Store, state_graph: str, lines: ExternalSorter, native: bool) -> None:
        self._store = store
        self._state_graph = state_graph
        self._lines = lines
        self._native = native
        self._reads_tsv = store.dialect.name == "oxigraph" and not native
        dialect, cursor = store.dialect, "?s <urn:syncd:cursor> ?o"
        self.default_is_union = bool(
            dialect.has_default_graph
            and not dialect.default_graph_name
            and store.select(f"SELECT ?s WHERE {{ {cursor} GRAPH {state_graph} {{ {cursor} }} }}")
        )
        """If true, default-graph triples that a named graph also holds are not read."""

    def scan_graphs(
        self, graphs: Collection[str] | None, subjects: Iterable[str], all_subjects: bool
    ) -> None:
        """Read `graphs`, or all graphs for `None`.

        `subjects` are the expected subjects. Without `all_subjects`, others may be omitted.
        """
        truncated_patterns = []
        for pattern in self._build_patterns(graphs):
            try:
                # Slices need a reproducible order, which only a pattern without a join has.
                if graphs is not None or self.default_is_union or not self._read_slices(pattern):
                    self._read_pattern(pattern)
            except RequestTooLargeError:
                truncated_patterns.append(pattern)
        if truncated_patterns:
            with ExternalSorter() as expected_subjects:
                expected_subjects.extend(subjects)
                for pattern in truncated_patterns:
                    bucket_counts = self._read_subjects(pattern, expected_subjects)
                    if all_subjects:
                        self._read_other_subjects(pattern, bucket_counts)

    def _build_patterns(self, graphs: Collection[str] | None) -> Iterator[str]:
        dialect = self._store.dialect
        if graphs is None:
            excluded_graphs = ", ".join([self._state_graph, *self._find_server_graphs()])
            yield f"GRAPH ?g {{ ?s ?p ?o }} FILTER(?g NOT IN ({excluded_graphs}))"
        elif named := " ".join(graphs).strip():
            yield f"VALUES ?g {{ {named} }} GRAPH ?g {{ ?s ?p ?o }}"
        if not dialect.has_default_graph or (graphs is not None and "" not in graphs):
            return
        if dialect.default_graph_name:
            # Without a filter, Blazegraph's range-count optimisation fails an assertion.
            condition = " FILTER(BOUND(?s))" if dialect.name == "blazegraph" else ""
            yield f"GRAPH {dialect.default_graph_name} {{ ?s ?p ?o }}{condition}"
        elif self.default_is_union:
            yield "?s ?p ?o FILTER NOT EXISTS { GRAPH ?other { ?s ?p ?o } }"
        else:
            yield "?s ?p ?o"

    def _find_server_graphs(self) -> list[str]:
        system_graph_pattern = self._store.dialect.system_graph_pattern
        if system_graph_pattern == "(?!)":
            return []
        rows = self._store.select(
            "SELECT ?g WHERE { { SELECT DISTINCT ?g WHERE { GRAPH ?g { ?s ?p ?o } } } "
            f"FILTER(REGEX(STR(?g), {terms.format_literal(f'^({system_graph_pattern})$')})) }}"
        )
        return [row["g"] for row in rows if re.fullmatch(system_graph_pattern, row["g"][1:-1])]

    def _read_slices(self, pattern: str) -> bool:
        """Read `pattern` on several cores if the store and its size allow it; return whether."""
        store = self._store
        if not (self._reads_tsv and isinstance(store, ConcurrentQueryStore)):
            return False
        with store.hold_lock():
            [row] = stream_bindings(store, f"SELECT (COUNT(*) AS ?n) WHERE {{ {pattern} }}")
            row_count = int(terms.parse_literal(row["n"]).lexical)
            if row_count < _MIN_SLICED_ROW_COUNT:
                return False
            size = row_count // min(os.cpu_count() or 1, _MAX_SLICE_COUNT) + 1
            queries = [
                f"SELECT ?g ?s ?p ?o ?n WHERE {{ {pattern} }} LIMIT {size} OFFSET {offset}"
                for offset in range(0, row_count + 1, size)
            ]
            results = map(parse_quad_rows, store.query_concurrently(queries, TSV_RESULTS))
            try:
                self._add_results(chain([row_count], chain.from_iterable(results)), None)
            except TsvError:
                self._reads_tsv = False
        return self._reads_tsv

    def _read_pattern(self, pattern: str, subjects: set[str] | None = None) -> None:
        """Read `pattern`. The query also counts its rows, to detect silent truncation."""
        names, columns = "gspo", "?g ?s ?p ?o"
        if self._native:
            # Results rename blank nodes, but Jena's IRI() gives <_:label>.
            names = "GSpO"
            columns = " ".join(
                f"(IF(isBlank(?{v}), IRI(?{v}), ?{v}) AS ?{v.upper()})" for v in "gso"
            )
            columns += " ?p"
        query = (
            f"SELECT {columns} ?n WHERE {{ {{ {pattern} }} UNION "
            f"{{ SELECT (COUNT(*) AS ?n) WHERE {{ {pattern} }} }} }}"
        )
        if self._reads_tsv:
            chunks = self._store.query(self._store.dialect.protect_query(query), TSV_RESULTS)
            try:
                return self._add_results(parse_quad_rows(chunks), subjects)
            except TsvError:  # TSV cannot represent every invalid IRI, and JSON can.
                self._reads_tsv = False
            del chunks  # Closes the response.
        return self._add_results(self._read_json_results(query, names), subjects)

    def _read_json_results(self, query: str, names: str) -> Iterator[list[str] | int]:
        g, s, p, o = list(names)
        for rows in split_batches(stream_bindings(self._store, query), BATCH_SIZE):
            yield from (int(terms.parse_literal(row["n"]).lexical) for row in rows if "n" in row)
            yield [
                f"{row.get(g, '')}\t{row[s]}\t{row[p]}\t{row[o]}" for row in rows if "n" not in row
            ]

    def _add_results(self, results: Iterable[list[str] | int], subjects: set[str] | None) -> None:
        """Add the batches of lines in `results`, whose one number is their expected count."""
        row_count, expected_count = 0, None
        for result in results:
            if isinstance(result, int):
                expected_count = result
                continue
            row_count += len(result)
            self._lines.extend(result)
            if subjects is not None:
                subjects.update([line.split("\t", 2)[1] for line in result])
        if row_count != expected_count:
            raise ResultTruncatedError(self._store.name)

    def _read_subjects(self, pattern: str, subjects: Iterable[str]) -> Counter[str]:
        """Read `subjects` by index, as OFFSET is quadratic. Return their count per bucket."""
        bucket_counts: Counter[str] = Counter()
        size = _SUBJECT_BATCH_SIZE
        for batch in split_batches(subjects, _SUBJECT_BATCH_SIZE):
            size = min(size + size // 4 + 1, _SUBJECT_BATCH_SIZE)
            while part := batch[:size]:
                stored_subjects: set[str] = set()
                narrowed = f"VALUES ?s {{ {' '.join(part)} }} {pattern}"
                try:
                    self._read_pattern(narrowed, stored_subjects)
                except Refused as refusal:
                    if len(part) > 1:
                        size = len(part) // 2
                        continue
                    if isinstance(refusal, RequestTooLargeError):
                        self._read_hash_range(narrowed)
                        stored_subjects = set(part)
                    size = _SUBJECT_BATCH_SIZE
                bucket_counts.update(map(_compute_bucket, stored_subjects))
                del batch[: len(part)]
        return bucket_counts

    def _read_other_subjects(self, pattern: str, bucket_counts: Counter[str]) -> None:
        """Count the store's subjects by their hash, and read the buckets that have unread ones."""
        for digits in range(_BUCKET_DIGITS, 0, -1):
            bucket = f"SUBSTR({_SUBJECT_HASH}, 1, {digits})"
            try:
                counts = self._count_subjects(pattern, bucket)
            except RequestTooLargeError:
                if digits == 1:
                    raise
                continue
            for name, count in bucket_counts.items():
                counts[name[:digits]] -= count
            for names in split_batches(
                (f'"{name}"' for name, count in counts.items() if count), 500
            ):
                self._read_hash_range(f"{pattern} FILTER({bucket} IN ({', '.join(names)}))")
            return

    def _count_subjects(self, pattern: str, bucket: str) -> Counter[str]:
        subjects = f"{{ SELECT DISTINCT ?s WHERE {{ {pattern} }} }}"
        query = (
            f"SELECT ?b ?n WHERE {{ {{ SELECT ?b (COUNT(*) AS ?n) WHERE {{ {subjects} "
            f"BIND({bucket} AS ?b) }} GROUP BY ?b }} UNION "
            f"{{ SELECT (COUNT(*) AS ?n) WHERE {{ {subjects} }} }} }}"
        )
        counts: Counter[str] = Counter()
        total = None
        for row in stream_bindings(self._store, query):
            count = int(terms.parse_literal(row["n"]).lexical)
            if "b" in row:
                counts[terms.parse_literal(row["b"]).lexical] = count
            else:
                total = count
        if counts.total() != total:
            raise ResultTruncatedError(self._store.name)
        return counts

    def _read_hash_range(
        self, pattern: str, low: int = 0, high: int = 16**_HASH_DIGITS - 1
    ) -> None:
        hash_prefix = f"SUBSTR({_QUAD_HASH}, 1, {_HASH_DIGITS})"
        lower, upper = (f'"{bound:0{_HASH_DIGITS}x}"' for bound in (low, high))
        try:
            self._read_pattern(
                f"{pattern} FILTER({hash_prefix} >= {lower} && {hash_prefix} <= {upper})"
            )
        except RequestTooLargeError:
            if low == high:
                raise Unavailable(
                    "the store truncates the result of a query that cannot be split further: "
                    f"its hash range is the single value {lower}",
                    code="query-result-truncated",
                    where=self._store.name,
                    hint="Raise its limits on the rows and the time of a query.",
                ) from None
            middle = (low + high) // 2
            self._read_hash_range(pattern, low, middle)
            self._read_hash_range(pattern, middle + 1, high)


def _compute_bucket(subject: str) -> str:
    text = terms.parse_iri(subject) if terms.is_iri(subject) else ""
    return md5(text.encode(), usedforsecurity=False).hexdigest()[:_BUCKET_DIGITS]
