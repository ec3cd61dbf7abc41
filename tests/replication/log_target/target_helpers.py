"""Builds source files, and reads the patches of a target log."""

from contextlib import closing

from syncd.log_store.source import LogDirectorySource
from syncd.terms import XSD
from tests.support import build_patch


def format_timestamp_row(timestamp):
    return f'H timestamp "{timestamp}"^^<{XSD}dateTime> .\n'


def write_patches(directory, *notations):
    """Add one file for each notation to the source `directory`."""
    first_number = len(list(directory.iterdir())) + 1
    for number, notation in enumerate(notations, first_number):
        (directory / f"{number}.rdfp").write_text(build_patch(notation))


def read_transactions(directory):
    with closing(LogDirectorySource(str(directory))) as source:
        return [entry.transaction for entry in source.read_entries(None)]


def list_changes(transactions):
    """Return the rows of each non-empty transaction as text, such as "A1 D2"."""
    return [
        " ".join(op + o.split('"')[1] for op, _, _, o, _ in transaction.rows)
        for transaction in transactions
        if transaction.rows
    ]


def assert_chain_valid(transactions):
    headers = [transaction.headers for transaction in transactions]
    ids = [header["id"] for header in headers]
    timestamps = [header["timestamp"] for header in headers]
    assert [header.get("prev") for header in headers] == [None, *ids[:-1]]
    assert len(set(ids)) == len(ids)
    assert timestamps == sorted(timestamps)
