"""The code paths that save memory give the same result as those for small transactions."""

import pyoxigraph
import pytest

from syncd.formats import packed_rows
from syncd.formats.sparql_update import compute_net_changes
from syncd.http import messages
from syncd.replication import batch
from syncd.replication.sparql import row_mapper
from syncd.stores import remote, update_templates
from tests.support import run_cli


def test_large_transaction_reaches_a_server(tmp_path, oxigraph, monkeypatch):
    monkeypatch.setattr(batch, "_MIN_PACKED_ROWS", 10)
    monkeypatch.setattr(packed_rows, "BLOCK_ROWS", 7)
    monkeypatch.setattr(row_mapper, "_BLOCK_ROWS", 4)
    monkeypatch.setattr(remote, "_MAX_COPIED_SIZE", 0)
    monkeypatch.setattr(messages, "_TEXT_CHUNK_SIZE", 50)
    rows = [f'A _:b{number} <urn:p> "é😀{number}" .\n' for number in range(30)]
    rows += [f"D{row[1:]}" for row in rows[:5]]
    rows.insert(9, "A <urn:s> <urn:p> 1 <urn:syncd:state> .\n")
    (path := tmp_path / "log.rdfp").write_text("".join(["TX .\n", *rows, "TC .\n"]), "utf-8")
    assert run_cli("sync", path, "--to", oxigraph.url).code == 0
    store = remote.RemoteStore(oxigraph.url)
    solutions = store.select("SELECT * { { ?s <urn:p> ?o } UNION { GRAPH ?g { ?s <urn:p> ?o } } }")
    store.close()
    assert {(solution["s"], solution["o"]) for solution in solutions} == {
        (f"<urn:syncd:genid:b{number}>", f'"é😀{number}"') for number in range(5, 30)
    }


@pytest.mark.parametrize("template", [update_templates.JENA_TEMPLATE, update_templates.JENA_DATA])
def test_jena_payload_is_built_in_blocks(template, monkeypatch):
    monkeypatch.setattr(update_templates, "_JENA_BLOCK_ROWS", 3)
    store = pyoxigraph.Store()
    for deleted, added in ((range(0), range(10)), (range(7), range(10, 12))):
        changes = compute_net_changes(
            (op, f"<http://example.org/{number % 4}/s>", "<urn:p>", f'"{number}"', "")
            for op, numbers in (("D", deleted), ("A", added))
            for number in numbers
        )
        store.update(template.build_unguarded(template.build_payload(changes)))
    assert {(quad.subject.value, quad.object.value) for quad in store} == {
        (f"http://example.org/{number % 4}/s", str(number)) for number in range(7, 12)
    }
