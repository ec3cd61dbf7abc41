"""A model of each kind of store, which runs the requests that syncd really writes."""

import re
from dataclasses import dataclass, field

import pyoxigraph

from syncd.stores.dialects import DIALECTS
from syncd.stores.update_templates import RDF4J_NIL
from syncd.stores.virtuoso_updates import INLINE_DATA_PRAGMA

STATE, CURSOR = "<urn:syncd:state>", "<urn:syncd:cursor>"

_PROLOGUE = re.compile(r"(?:(?:PREFIX|DEFINE) .*\n)*")
_NEXT_OPERATION = re.compile(r" ;\n(?=DELETE|INSERT|CLEAR|CREATE)")
_TEMPLATE = re.compile(r"DELETE \{(.*)\n\}\nINSERT \{(.*)\n\}\nWHERE \{(.*)\}", re.S)
_CHAIN_TEMPLATE = re.compile(r"(DELETE|INSERT) \{(.*)\n\}\nWHERE \{(\nGRAPH.*)\}", re.S)
_CREATION = re.compile(
    r"(?:DELETE \{(.*)\n\}\n)?INSERT \{(.*)\n\}\nWHERE \{ \{ SELECT .*FILTER\(\?n = 0\)", re.S
)
_DATA = re.compile(r"(DELETE|INSERT) DATA \{(.*)\}", re.S)
_FENCE = re.compile(
    r"INSERT \{ GRAPH <urn:syncd:fence:.*?(GRAPH <urn:syncd:state> \{.*?\n\})", re.S
)
_GUARD_FILTER = re.compile(r"\nFILTER NOT EXISTS \{(.*?\n\}) \}", re.S)
_SELECT = re.compile(r"GRAPH <urn:syncd:state> \{ (\S+) (\S+) \?o \}")


def parse_quads(text):
    quads = pyoxigraph.parse(text, pyoxigraph.RdfFormat.TRIG)
    return [(str(s), str(p), str(o), str(g).replace("DEFAULT", "")) for s, p, o, g in quads]


@dataclass
class Request:
    """Writes, in order, that happen only if the guard holds when the request begins."""

    guard: list = field(default_factory=list)
    absent_quads: list = field(default_factory=list)
    """The guard fails if one is present."""
    needs_no_record: bool = False
    fails_if_stale: bool = False
    writes: list = field(default_factory=list)
    prologue: str = ""

    @classmethod
    def from_update(cls, update):
        request = cls(prologue=_PROLOGUE.match(update)[0])
        if match := _GUARD_FILTER.search(update):
            request.absent_quads = parse_quads(match[1])
            update = _GUARD_FILTER.sub("", update)
        for operation in _NEXT_OPERATION.split(update.removeprefix(request.prologue)):
            if operation.endswith("FILTER(?n = 0) }"):
                match, request.needs_no_record = _CREATION.match(operation), True
                request.add_write("DELETE", match[1] or "")
                request.add_write("INSERT", match[2])
            elif match := _TEMPLATE.fullmatch(operation):
                request.guard = parse_quads(match[3])
                request.add_write("DELETE", match[1])
                request.add_write("INSERT", match[2])
            elif match := _CHAIN_TEMPLATE.fullmatch(operation):
                assert request.guard in ([], parse_quads(match[3]))
                request.guard = parse_quads(match[3])
                request.add_write(match[1], match[2].replace(f"GRAPH {RDF4J_NIL}", ""))
            elif match := _DATA.fullmatch(operation):
                request.add_write(match[1], match[2])
            elif match := _FENCE.match(operation):
                request.guard, request.fails_if_stale = parse_quads(match[1]), True
            else:
                assert operation.startswith("CLEAR GRAPH"), operation
        return request

    def add_write(self, verb, quads):
        if quads := parse_quads(self.prologue.removeprefix(INLINE_DATA_PRAGMA) + quads):
            self.writes.append((verb, quads))


class ModelStore:
    """Fuseki serialises writers; Oxigraph lets them overlap; Virtuoso does not roll back.

    `rdf4j` models GraphDB: writers overlap, and each operation reads the committed guard again.
    """

    def __init__(self, kind):
        self.dialect = DIALECTS[kind]
        self.overlaps = kind in ("oxigraph", "rdf4j")
        self.is_read_committed = kind == "rdf4j"
        self.quads = set()
        self._record_history = set()

    def select(self, query):
        subject, predicate = _SELECT.search(query).groups()
        return [
            {"s": s, "o": o}
            for s, p, o, g in self.quads
            if g == STATE and p == predicate and subject in (s, "?s")
        ]

    def list_records(self):
        return [o for _, p, o, g in self.quads if (p, g) == (CURSOR, STATE)]

    def get_data_quads(self):
        return {quad for quad in self.quads if quad[3] != STATE}

    def has_stored_records(self, records):
        return self._record_history.issuperset(record.term for record in records)

    def is_guard_satisfied(self, request):
        if request.needs_no_record and self.list_records():
            return False
        return self.quads.issuperset(request.guard) and self.quads.isdisjoint(request.absent_quads)

    def apply_writes(self, writes):
        for verb, quads in writes:
            (self.quads.update if verb == "INSERT" else self.quads.difference_update)(quads)
        self._record_history.update(self.list_records())
