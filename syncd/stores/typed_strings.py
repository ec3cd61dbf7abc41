"""Supports RDF 1.0 stores, where "x" and "x"^^xsd:string are two terms."""

from syncd import terms
from syncd.formats.sparql_update import NetChanges


def add_typed_string_deletes(changes: NetChanges) -> NetChanges:
    """Delete each simple literal as an xsd:string too, as a bulk loader may have stored it."""
    typed_deletes = [
        (op, s, p, f"{o}^^{terms.XSD_STRING}", g)
        for op, s, p, o, g in changes.deletes
        if o[-1] == '"'
    ]
    return NetChanges([*changes.deletes, *typed_deletes], changes.inserts)
