"""Writes and reads log directories in tests."""

from contextlib import closing

from syncd.log_store.patches import NewPatch
from syncd.log_store.source import LogDirectorySource
from syncd.terms import XSD


def build_row(number, operation="A"):
    return (operation, "<urn:s>", "<urn:p>", f'"{number}"^^<{XSD}integer>', "")


def append_numbers(log, *numbers):
    """Append one patch for each number. A negative number deletes its absolute value."""
    rows = [build_row(abs(number), "D" if number < 0 else "A") for number in numbers]
    return log.append([NewPatch([row]) for row in rows], None)


def read_entries(directory):
    with closing(LogDirectorySource(str(directory))) as source:
        return list(source.read_entries(None))


def replay_quads(directory):
    """Return the set of quads that a new replica of the log would hold."""
    quads = set()
    for entry in read_entries(directory):
        assert not (entry.transaction.structural_error or entry.transaction.bad_rows)
        for row in entry.transaction.rows:
            (quads.add if row[0] == "A" else quads.discard)(row[1:])
    return quads


def replay_numbers(directory):
    return sorted(int(quad[2].split('"')[1]) for quad in replay_quads(directory))
