"""A log that grows a few bytes at a time, read by the production reader."""

from zlib import crc32

from syncd.formats.patch_text.reader import read_text
from syncd.formats.transactions import EndOfInputMode, read_transactions
from syncd.position import Position
from syncd.sources.base import LogEntry, PatchChain

TYPE = "<http://www.w3.org/1999/02/22-rdf-syntax-ns#type>"
MEMBER, DATE = "urn:Member", "urn:date"


def generate_transactions(rng, dated):
    """Return (rows, commits) pairs over few quads, so that rows conflict often."""
    transactions = []
    for number in range(rng.randint(4, 14)):
        rows = [("A", f"<urn:transaction:{number}>", "<urn:p>", '"seen"', "<urn:g>")]
        for _ in range(rng.randint(0, 4)):
            member = f"<urn:m{rng.randrange(2)}>"
            date = f'"2027-01-0{rng.randint(1, 2)}T00:00:00Z"^^<http://www.w3.org/2001/XMLSchema#dateTime>'
            s, p, o = rng.choice(
                [
                    (member, TYPE, f"<{MEMBER}>"),
                    (member, "<urn:p>", f'"{rng.randrange(2)}"'),
                    (member, "<urn:child>", "<_:child>"),
                    ("<_:child>", "<urn:p>", f'"{rng.randrange(2)}"'),
                    *[(member, f"<{DATE}>", date)] * dated,
                ]
            )
            rows.append((rng.choice("AAD"), s, p, o, "<urn:g>"))
        transactions.append((rows, rng.random() < 0.9))
    return transactions


class GrowingLog:
    has_unique_labels = False

    def __init__(self, transactions, on_read):
        self.transactions = transactions
        self.ends = []
        self.data = b""
        self.written = 0
        self._on_read = on_read
        for number, (rows, commits) in enumerate(transactions):
            lines = [f"H id <urn:{number}>", *[f"H prev <urn:{number - 1}>"] * (number > 0), "TX"]
            lines += [*map(" ".join, rows), "TC" if commits else "TA"]
            self.data += "".join(f"\n{line} ." for line in lines).encode()
            self.ends.append(len(self.data))

    def count_entries_before(self, position):
        return self.ends.index(position.sort_key[1]) + 1 if position else 0

    def create_position(self, end):
        fingerprint = f"{crc32(self.data[:end]):08x}"
        patch_id = f"urn:{self.ends.index(end)}"
        return Position((0, end), str(end), fingerprint, patch_id, {"kind": "simulated"})

    def read_entries(self, after):
        self._on_read()
        offset, chain = after.sort_key[1] if after else 0, PatchChain(after)
        events = read_text([self.data[offset : self.written]], offset)
        for transaction in read_transactions(events, "the log", EndOfInputMode.QUIET):
            chain.check_link(transaction)
            yield LogEntry(
                transaction, "the log", transaction.end and self.create_position(transaction.end)
            )
            self._on_read()

    def locate_position(self, label):
        assert label == "end"
        ends = [end for end in self.ends if end <= self.written]
        return self.create_position(ends[-1]) if ends else None

    def check_access(self):
        pass

    def close(self):
        pass
