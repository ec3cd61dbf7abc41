"""The paths for very many rows agree with the general ones."""

import random

import pyoxigraph
import pytest

from syncd.formats import sparql_update
from syncd.formats.sparql_update import build_data_operations, compute_net_changes


def apply_rows(rows):
    changes, store = compute_net_changes(rows), pyoxigraph.Store()
    store.update(" ;\n".join(build_data_operations(changes)))
    return [*map(sorted, changes)], set(store)


@pytest.mark.parametrize("slots_per_row", [1, 16])
def test_large_input_gives_the_same_changes(monkeypatch, slots_per_row):
    rng = random.Random(1)
    graphs = ["", "<urn:g1>", "<urn:g2>"]
    rows = [
        (rng.choice("AD"), f"<urn:s{n % 9}>", "<urn:p>", f'"\\\\u{n}"', rng.choice(graphs))
        for n in rng.choices(range(300), k=1000)
    ]
    expected = apply_rows(rows)
    monkeypatch.setattr(sparql_update, "_MAX_BLOCK_ROWS", 7)
    monkeypatch.setattr(sparql_update, "_SLOTS_PER_ROW", slots_per_row)
    assert apply_rows(rows) == expected
