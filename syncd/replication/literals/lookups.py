"""Queries a store for its stored literal values."""

from syncd import terms
from syncd.formats.sparql_update import format_quads
from syncd.replication.literals.notes import ValueId
from syncd.stores.base import Store
from syncd.terms.geometries import GEOMETRY_SUFFIXES, normalize_geometry
from syncd.terms.literal_values import get_value_key

_QUERY_BATCH_SIZE = 64
_RETURNED_COORDINATE_DIGITS = 14
_OBJECT = "?o"


def find_stored_values(store: Store, forms: dict[ValueId, str]) -> set[ValueId]:
    """Return the ids of the values that the store holds, given one form of each."""
    dialect, value_ids, stored_ids = store.dialect, list(forms), set()
    for start in range(0, len(value_ids), _QUERY_BATCH_SIZE):
        queried_ids = value_ids[start : start + _QUERY_BATCH_SIZE]
        patterns = []
        for index, value_id in enumerate(queried_ids):
            s, p, key, g = value_id
            o = forms[value_id]
            o = o if dialect.finds_all_literals else _get_virtuoso_object(o, key)
            quad = format_quads([("A", s, p, o, g or dialect.default_graph_name or "")])
            patterns.append(f"{{{quad} BIND({index} AS ?index) }}")
        query = f"SELECT ?index {_OBJECT} WHERE {{ {' UNION '.join(patterns)} }}"
        for row in store.select(dialect.protect_query(query)):
            value_id = queried_ids[int(terms.parse_literal(row["index"]).lexical)]
            if "o" not in row or _is_same_value(store, row["o"], forms[value_id]):
                stored_ids.add(value_id)
    return stored_ids


def _get_virtuoso_object(form: str, key: str) -> str:
    """Virtuoso's patterns match a float only as a double, and no XML, geometry, INF or NaN."""
    family, _, digits = key.partition(" ")
    if family.startswith(("date", "time", "g")):
        return form
    if family != "number" or digits.endswith(("INF", "NaN")):
        return _OBJECT
    is_binary = form.lower().endswith(("#float>", "duration>"))
    return terms.format_literal(digits, f"<{terms.XSD}double>") if is_binary else form


def _is_same_value(store: Store, stored: str, form: str) -> bool:
    if stored.endswith(GEOMETRY_SUFFIXES) and form.endswith(GEOMETRY_SUFFIXES):
        first, second = (
            normalize_geometry(terms.parse_literal(term).lexical, _RETURNED_COORDINATE_DIGITS)
            for term in (stored, form)
        )
        return first == second
    merging = store.dialect.merging
    return get_value_key(stored, merging) == get_value_key(form, merging)
