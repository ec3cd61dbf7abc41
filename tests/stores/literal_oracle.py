"""Reads a store and interprets its literals without any of syncd's code."""

import json
import re
from datetime import datetime
from decimal import Decimal
from xml.etree.ElementTree import canonicalize

import pyoxigraph

XSD = "http://www.w3.org/2001/XMLSchema#"
_DATATYPES = {
    "wktLiteral": "http://www.opengis.net/ont/geosparql#wktLiteral",
    "XMLLiteral": "http://www.w3.org/1999/02/22-rdf-syntax-ns#XMLLiteral",
}
_DATE_PADDING = {"gYear": "-01-01", "gYearMonth": "-01", "date": "", "dateTime": ""}


def format_term(form):
    """`01^int` is the literal "01"^^xsd:int."""
    lexical, _, datatype = form.rpartition("^")
    return (
        f"{json.dumps(lexical, ensure_ascii=False)}^^<{_DATATYPES.get(datatype, XSD + datatype)}>"
    )


def select_bindings(replica, query):
    if replica.server:
        return replica.server.select(query)
    results = pyoxigraph.Store(replica.location).query(query)
    document = json.loads(results.serialize(format=pyoxigraph.QueryResultsFormat.JSON))
    return document["results"]["bindings"]


def read_forms(replica, graph="urn:g"):
    """Return a graph's (subject, predicate, form) triples."""
    rows = select_bindings(replica, f"SELECT ?s ?p ?o {{ GRAPH <{graph}> {{ ?s ?p ?o }} }}")
    return {(row["s"]["value"], row["p"]["value"], _get_form(row["o"])) for row in rows}


def _get_form(term):
    datatype = term.get("datatype", "#string").rpartition("#")[2]
    return f"{term['value']}^{datatype.replace('Geometry', 'wktLiteral')}"


def parse_value(form):
    """Return a Python value that is equal for equal numbers, instants, documents and geometries."""
    lexical, _, datatype = form.rpartition("^")
    if datatype in _DATE_PADDING:
        return datetime.fromisoformat(lexical + _DATE_PADDING[datatype])
    if datatype == "XMLLiteral":
        return canonicalize(f"<root>{lexical}</root>")
    if datatype == "wktLiteral":
        return tuple(map(float, re.findall(r"[\d.]+", lexical)))
    if datatype in ("string", "anyURI"):
        return lexical
    if datatype in ("double", "float"):
        return Decimal(f"{float(lexical):.7g}")
    return Decimal({"true": "1", "false": "0"}.get(lexical, lexical))


def get_identity(form, kind):
    """Return the value, with what a store of this `kind` returns of the term besides."""
    if kind == "rdf4j":
        return form
    value, datatype = parse_value(form), form.rpartition("^")[2]
    if kind in ("embedded", "oxigraph") and datatype in ("int", "long"):
        datatype = "integer"
    has_offset = isinstance(value, datetime) and kind != "blazegraph"
    return value, datatype, value.utcoffset() if has_offset else None
