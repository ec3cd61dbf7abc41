"""Orders a batch's writes for a store that does not apply a request atomically."""

from syncd.formats.sparql_update import NetChanges
from syncd.replication.literals.tracker import WritePlan
from syncd.replication.value_conflicts import may_have_lexical_variants
from syncd.stores.dialects import Dialect
from syncd.terms import Row
from syncd.terms.literal_values import LiteralMerging, get_value_key


def split_into_stages(plan: WritePlan, dialect: Dialect, is_atomic: bool) -> list[NetChanges]:
    """Return the changes of `plan` as consecutive requests: one, unless values collide."""
    changes, merging = plan.changes, dialect.merging
    early_notes = [] if is_atomic else plan.early_notes
    replaced = _find_replaced_terms(changes, merging) if merging is LiteralMerging.MAGNITUDE else []
    if not (replaced or early_notes):
        return [changes]
    staged = {*replaced, *early_notes}
    remainder = NetChanges(*([row for row in rows if row not in staged] for rows in changes))
    stages = [NetChanges([], early_notes), NetChanges(replaced, [])]
    return [*filter(any, stages), remainder]


def _find_replaced_terms(changes: NetChanges, merging: LiteralMerging) -> list[Row]:
    """Virtuoso keeps the old term if one request deletes it and inserts an equal value."""
    deletes = [row for row in changes.deletes if may_have_lexical_variants(row[3])]
    deleted_properties = {(s, p, g) for _, s, p, _, g in deletes}
    inserted_values = {
        (s, p, get_value_key(o, merging), g)
        for _, s, p, o, g in (changes.inserts if deletes else ())
        if (s, p, g) in deleted_properties
    }
    inserted_properties = {(s, p, g) for s, p, _, g in inserted_values}
    return [
        (op, s, p, o, g)
        for op, s, p, o, g in deletes
        if (s, p, g) in inserted_properties
        and (s, p, get_value_key(o, merging), g) in inserted_values
    ]
