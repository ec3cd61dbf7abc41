"""Generated patches with every kind of term, and a sink that records its events."""

import io
import random

from syncd import RDFChanges, RDFChangesWriterBinary, RDFChangesWriterText, read_patch, terms
from syncd.terms import XSD
from syncd.terms.nodes import from_graph_name, to_node

_CHARACTERS = "ab Z9_-.#<>'\"\\\n\r\t\b\f\0\x1f\x7f\x85éł\u2028\ufeff\ufffd😀"
_TYPED = {
    "integer": ["1", "01", "+1", "-0", "1" * 30, "one", ""],
    "decimal": ["1.5", "1.50", ".5", "1", "1."],
    "double": ["1e3", "1.E3", "1.0", "NaN", "-INF"],
    "boolean": ["true", "false", "1", "TRUE"],
    "dateTime": ["2027-01-05T10:00:00Z", "2027-01-05T10:00:00.500+00:00"],
    "token": [" a  b "],
    "normalizedString": ["a\tb"],
}


class EventRecorder(RDFChanges):
    """Stores each event as a tuple of text."""

    def __init__(self):
        self.events = []

    def on_header(self, field, value):
        self.events.append(("H", field, value))

    def txn_begin(self):
        self.events.append(("TX",))

    def txn_commit(self):
        self.events.append(("TC",))

    def txn_abort(self):
        self.events.append(("TA",))

    def segment(self):
        self.events.append(("Z",))

    def on_rows(self, rows):
        self.events += rows

    def add_prefix(self, g, prefix, iri):
        self.events.append(("PA", prefix, iri, from_graph_name(g)))

    def delete_prefix(self, g, prefix):
        self.events.append(("PD", prefix, from_graph_name(g)))


def record_events(source):
    read_patch(source, recorder := EventRecorder())
    return recorder.events


def replay_events(events, sink):
    markers = {"TX": sink.txn_begin, "TC": sink.txn_commit, "TA": sink.txn_abort, "Z": sink.segment}
    for code, *arguments in events:
        if code in markers:
            markers[code]()
        elif code == "H":
            sink.header_text(*arguments)
        elif code == "PA":
            sink.add_prefix(to_node(arguments[2]) if arguments[2] else None, *arguments[:2])
        elif code == "PD":
            sink.delete_prefix(to_node(arguments[1]) if arguments[1] else None, arguments[0])
        else:
            sink.rows([(code, *arguments)])


def serialize_events(events, syntax):
    if syntax == "text":
        replay_events(events, RDFChangesWriterText(text := io.StringIO()))
        return text.getvalue().encode()
    replay_events(events, RDFChangesWriterBinary(data := io.BytesIO()))
    return data.getvalue()


def apply_events(events):
    quads, pending = set(), []
    for event in events:
        if event[0] in ("A", "D"):
            pending.append(event)
        elif event[0] in ("TC", "TA"):
            for op, *quad in pending if event[0] == "TC" else []:
                (quads.add if op == "A" else quads.discard)(tuple(quad))
            pending = []
    return quads


class Generator:
    """Generates random events. `non_canonical` allows literals such as "01"."""

    def __init__(self, seed, *, directions=True, escaped_labels=True, non_canonical=True):
        self._non_canonical = non_canonical
        self._random = random.Random(seed)
        self._directions = ["", "ltr", "rtl"] if directions else [""]
        self._labels = ["b", "b1", "0", "a-b.c", "a/b:c", "é😀"] + [
            "a b",
            "a>b",
            "a\\b",
        ] * escaped_labels

    def generate_events(self, transactions, rows=8):
        choice, events, added = self._random.choice, [], []
        for number in range(transactions):
            events += [
                ("H", "id", f"<uuid:{number}>"),
                ("H", choice(["a", "b c"]), self.generate_term()),
            ]
            events += [("TX",), ("PA", choice(["", "ex"]), "http://ex/é#", self._generate_graph())]
            for _ in range(self._random.randrange(rows * 2)):
                if added and self._random.random() < 0.3:
                    events.append(("D", *choice(added)))
                else:
                    added.append(
                        (
                            self._generate_node(),
                            self._generate_iri(),
                            self.generate_term(),
                            self._generate_graph(),
                        )
                    )
                    events.append(("A", *added[-1]))
            events += [("PD", "ex", self._generate_graph()), (choice(["TC", "TC", "TC", "TA"]),)]
            events += [("Z",)] * (number % 3 == 0)
        return events

    def generate_term(self, depth=0):
        choice, kind = self._random.choice, self._random.randrange(7 if depth < 3 else 6)
        text = "".join(self._random.choices(_CHARACTERS, k=choice([0, 1, 5, 200])))
        if kind == 0:
            return self._generate_node()
        if kind == 1:
            return terms.format_literal(text)
        if kind == 2:
            language = choice(["en", "en-GB", "zh-Hant-TW"])
            return terms.format_literal(text, "", language, choice(self._directions))
        if kind == 3:
            return terms.format_literal(text, self._generate_iri())
        if kind < 6 and not self._non_canonical:
            return terms.format_literal(choice(["1", "-20"]), f"<{XSD}integer>")
        if kind < 6:
            name = choice(list(_TYPED))
            return terms.format_literal(choice(_TYPED[name]), f"<{XSD}{name}>")
        return terms.format_triple_term(
            self._generate_node(), self._generate_iri(), self.generate_term(depth + 1)
        )

    def _generate_iri(self):
        return terms.format_iri(
            "http://ex/" + self._random.choice(["a", "b#c", "é/😀", "%20", "?q=1&r"])
        )

    def _generate_node(self):
        blank = terms.format_blank_node(self._random.choice(self._labels))
        return self._random.choice([self._generate_iri(), self._generate_iri(), blank])

    def _generate_graph(self):
        return self._random.choice(["", self._generate_node()])
