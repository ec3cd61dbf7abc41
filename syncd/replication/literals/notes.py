"""Notes in the state graph: the forms of each value that has one outside the default style."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from hashlib import blake2b
from typing import NamedTuple

from syncd import terms
from syncd.formats.sparql_update import NetChanges
from syncd.stores.base import Store
from syncd.terms import Row
from syncd.terms.lexical_forms import FormSet

ADDED_FORM = "<urn:syncd:addedForm>"
DELETED_FORM = "<urn:syncd:deletedForm>"

_QUERY_BATCH_SIZE = 500


class ValueId(NamedTuple):
    """A quad, with the key of its object's value in place of the object."""

    s: str
    p: str
    key: str
    g: str


class FormNotes:
    """Reads one pipeline's notes, and turns changes to them into rows."""

    def __init__(self, store: Store, state_graph: str, pipeline_iri: str) -> None:
        self._store = store
        self._state_graph = state_graph
        self._prefix = pipeline_iri[:-1]

    def read_forms(self, value_ids: Collection[ValueId]) -> dict[ValueId, FormSet]:
        """Return the forms of those `value_ids` that have notes."""
        ids_by_subject = {self._get_subject(value_id): value_id for value_id in value_ids}
        subjects = list(ids_by_subject)
        form_sets: defaultdict[ValueId, FormSet] = defaultdict(FormSet)
        for start in range(0, len(subjects), _QUERY_BATCH_SIZE):
            listed = " ".join(subjects[start : start + _QUERY_BATCH_SIZE])
            pattern = f"VALUES ?s {{ {listed} }} GRAPH {self._state_graph} {{ ?s ?p ?o }}"
            for row in self._store.select(f"SELECT ?s ?p ?o WHERE {{ {pattern} }}"):
                forms = form_sets[ids_by_subject[row["s"]]]
                form = terms.parse_literal(row["o"]).lexical
                forms.added.add(form)
                if row["p"] == DELETED_FORM:
                    forms.deleted.add(form)
        return dict(form_sets)

    def build_changes(self, value_id: ValueId, old: FormSet, new: FormSet) -> NetChanges:
        """Return the rows that replace the notes of `old` by those of `new`.

        Any prefix of either list leaves notes from which a replay converges.
        """
        subject = self._get_subject(value_id)

        def build_rows(op: str, predicate: str, forms: Iterable[str]) -> list[Row]:
            objects = map(terms.format_literal, sorted(forms))
            return [(op, subject, predicate, o, self._state_graph) for o in objects]

        return NetChanges(
            build_rows("D", ADDED_FORM, old.added - new.added)
            + build_rows("D", DELETED_FORM, old.deleted - new.deleted),
            build_rows("A", ADDED_FORM, new.added) + build_rows("A", DELETED_FORM, new.deleted),
        )

    def clear_graph(self, graph: str) -> None:
        """Delete the notes that any pipeline keeps about `graph`."""
        for predicate in (ADDED_FORM, DELETED_FORM):
            quad = f"GRAPH {self._state_graph} {{ ?s {predicate} ?o }}"
            condition = f'FILTER(CONTAINS(STR(?s), "{_get_graph_segment(graph)}"))'
            self._store.update(f"DELETE {{ {quad} }} WHERE {{ {quad} {condition} }}")

    def _get_subject(self, value_id: ValueId) -> str:
        digest = blake2b("\t".join(value_id).encode(), digest_size=16).hexdigest()
        return f"{self._prefix}{_get_graph_segment(value_id.g)}{digest}>"


def _get_graph_segment(graph: str) -> str:
    return f"/forms/{blake2b(graph.encode(), digest_size=8).hexdigest()}/"
