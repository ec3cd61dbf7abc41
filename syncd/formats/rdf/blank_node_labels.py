"""Numbers a document's anonymous blank nodes, which the parser labels at random."""

import re
import sqlite3

from syncd.formats.rdf.blocks import ANONYMOUS_LABEL_PREFIX

_RANDOM = rb"[a-f][0-9a-f]{15,31}"
_GENERATED_LABEL = re.compile(_RANDOM)
_EXPLICIT_LABEL = re.compile(rb"_:(%b)" % _RANDOM)
_EXPLICIT_XML_LABEL = re.compile(rb"nodeID\s*=\s*[\"'](%b)" % _RANDOM)
_UP_TO_NODE = re.compile(rb'((?:[^"_]++|"(?:[^"\\]++|\\.)*+"|(?<=\S)_)*+)(?:_:(\S++))?')
_OVERLAP = 256
_LABELS_IN_MEMORY = 200_000


class AnonymousNodes:
    """Replaces parser-generated labels by sequence numbers, and preserves explicit labels."""

    def __init__(self, xml: bool) -> None:
        self._explicit_label_pattern = _EXPLICIT_XML_LABEL if xml else _EXPLICIT_LABEL
        self._tail = b""
        self._label_count = 0
        # 0 denotes an explicit label.
        self._numbers: dict[bytes, int] = {}
        self._database: sqlite3.Connection | None = None

    def scan_text(self, chunk: bytes) -> None:
        """Record the explicit labels in `chunk`. Call this before the parser reads it."""
        text = self._tail + chunk
        self._tail = text[-_OVERLAP:]
        self._numbers.update(dict.fromkeys(self._explicit_label_pattern.findall(text), 0))
        self._spill_labels()

    def relabel_nodes(self, nquads: bytes) -> bytes:
        """Return `nquads` with each blank node as term text, and anonymous ones numbered."""
        if b"_:" not in nquads:
            return nquads
        self._spill_labels()
        return _UP_TO_NODE.sub(self._replace_label, nquads)

    def close(self) -> None:
        """Delete the temporary database, if there is one."""
        if self._database:
            self._database.close()

    def _replace_label(self, match: re.Match[bytes]) -> bytes:
        before, label = match.groups()
        if label is None:
            return before
        if _GENERATED_LABEL.fullmatch(label) and (number := self._get_label_number(label)):
            label = f"{ANONYMOUS_LABEL_PREFIX}{number}".encode()
        return b"%b<_:%b>" % (before, label)

    def _get_label_number(self, label: bytes) -> int:
        if label not in self._numbers:
            query = "SELECT number FROM labels WHERE label = ?"
            if stored_row := self._database and self._database.execute(query, (label,)).fetchone():
                self._numbers[label] = stored_row[0]
            else:
                self._numbers[label] = self._label_count = self._label_count + 1
        return self._numbers[label]

    def _spill_labels(self) -> None:
        """Spill the labels to disk at the memory limit, since any of them may occur again."""
        if len(self._numbers) < _LABELS_IN_MEMORY:
            return
        if self._database is None:
            self._database = sqlite3.connect("", check_same_thread=False)
            self._database.execute("CREATE TABLE labels (label PRIMARY KEY, number) WITHOUT ROWID")
        with self._database:
            insert = "INSERT OR IGNORE INTO labels VALUES (?, ?)"
            self._database.executemany(insert, sorted(self._numbers.items()))
        self._numbers.clear()
