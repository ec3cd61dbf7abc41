"""Rewrites the literals that Virtuoso would otherwise round, or fail to delete."""

import re
from collections.abc import Sequence
from contextlib import suppress

from syncd import terms
from syncd.formats.sparql_update import NetChanges
from syncd.stores.typed_strings import add_typed_string_deletes
from syncd.terms import Row
from syncd.terms.geometries import GEOMETRY_SUFFIXES, normalize_geometry

_SHORT_POINT = re.compile(r'"(?:POINT|point)\(([^()]*)\)"')


def parse_short_point(term: str) -> list[float]:
    """Return the coordinates of a geometry `POINT(x y)`, or `[]` for any other term."""
    if (match := _SHORT_POINT.match(term)) and term.endswith(GEOMETRY_SUFFIXES):
        with suppress(ValueError):
            return [float(number) for number in match[1].split()]
    return []


def convert_point_to_double_precision(term: str) -> str:
    """Write `POINT(x y)`, which is stored in single precision, as `POINT (x y)`, which is not.

    Virtuoso accepts the second only for a valid longitude and latitude.
    """
    coordinates = parse_short_point(term)
    if len(coordinates) in (2, 3) and abs(coordinates[0]) <= 180 and abs(coordinates[1]) <= 90:
        return term.replace("(", " (", 1)
    return term


def split_repeated_geometries(rows: Sequence[Row]) -> tuple[list[Row], list[Row]]:
    """Return the rows that repeat no earlier row's geometry, and those that do.

    A new geometry that occurs twice in one INSERT DATA gets two ids, and a delete finds only one.
    """
    first_rows: list[Row] = []
    repeating_rows: list[Row] = []
    geometries: set[str] = set()
    for row in rows:
        is_repeated = False
        if row[3].endswith(GEOMETRY_SUFFIXES):
            geometry = normalize_geometry(terms.parse_literal(row[3]).lexical)
            is_repeated = geometry in geometries
            geometries.add(geometry)
        (repeating_rows if is_repeated else first_rows).append(row)
    return first_rows, repeating_rows


def adapt_changes(changes: NetChanges) -> NetChanges:
    """Widen points, and delete each term also in the form in which a loader may have stored it."""
    deletes: list[Row] = []
    for row in add_typed_string_deletes(changes).deletes:
        deletes.append(row)
        op, s, p, o, g = row
        if (widened := convert_point_to_double_precision(o)) is not o:
            deletes.append((op, s, p, widened, g))
    inserts = [
        (*row[:3], convert_point_to_double_precision(row[3]), row[4])
        if row[3].endswith(GEOMETRY_SUFFIXES)
        else row
        for row in changes.inserts
    ]
    return NetChanges(deletes, inserts)
