"""Requests that are too large."""

import pytest

from tests.proxy import Response


def format_adds(numbers, graph="G"):
    return f"[{' / '.join(f'A <urn:s{n}> P {n} {graph}'.strip() for n in numbers)}]"


@pytest.fixture
def size_limited_replica(proxied_replica):
    """A proxy in front takes 12 rows at most."""
    proxied_replica.sent = []

    def limit_size(request):
        if request.body.count(b"<urn:p>") > 12:
            return Response(413, b"Request Entity Too Large")
        proxied_replica.sent.append(request)
        return proxied_replica.proxy.forward_request(request)

    proxied_replica.proxy.intercept = limit_size
    return proxied_replica


def test_batch_is_halved(size_limited_replica):
    size_limited_replica.append("".join(format_adds(range(n, n + 5)) for n in range(0, 40, 5)))
    assert size_limited_replica.sync()["batches"] == 4
    assert len(size_limited_replica.read_quads()) == 40


def test_oversized_transaction_halts_or_is_split(size_limited_replica):
    size_limited_replica.append(format_adds([100]) + format_adds(range(40)))
    halted = size_limited_replica.run("sync", "--ignore-bad-tuples")
    assert halted.code == 65 and "--split-transactions" in halted.err
    assert size_limited_replica.read_values() == ["100"]
    (old,) = size_limited_replica.read_records()
    limit_size, while_sending = size_limited_replica.proxy.intercept, []

    def record_cursors(request):
        if request.is_update:
            while_sending.append(size_limited_replica.read_records())
        return limit_size(request)

    size_limited_replica.proxy.intercept = record_cursors
    size_limited_replica.sync("--split-transactions")
    assert (
        len(size_limited_replica.read_quads()) == 41
        and len(size_limited_replica.read_records()) == 1
    )
    assert all(records[0] == old for records in while_sending)
    assert len(while_sending[-1]) > 1


@pytest.mark.interop
@pytest.mark.parametrize(
    ("kind", "rows"), [("virtuoso", 12_000), ("rdf4j", 20_000), ("fuseki", 20_000)]
)
def test_large_transaction_is_one_request(create_replica, kind, rows):
    replica = create_replica(kind)
    count = "SELECT (COUNT(*) AS ?n) { ?s <urn:p> ?o }"
    assert replica.append(format_adds(range(rows), "")).sync()["batches"] == 1
    assert replica.server.select(count)[0]["n"]["value"] == str(rows)
    replica.append(format_adds(range(1, rows), "").replace("A <", "D <")).sync()
    assert replica.read_values() == ["0"]


@pytest.mark.interop
@pytest.mark.parametrize("kind", ["virtuoso", "rdf4j", "fuseki"])
def test_transaction_with_a_graph_for_each_row(create_replica, kind):
    replica = create_replica(kind)
    rows = " / ".join(f"A S P {n} <urn:g{n}>" for n in range(3000))
    replica.append(f"[{rows}]").sync()
    assert len(replica.read_quads()) == 3000
    replica.append(f"[{rows.replace('A S', 'D S')}]").sync()
    assert replica.read_quads() == set()


@pytest.mark.interop
def test_transaction_above_virtuoso_request_limit(create_replica):
    replica = create_replica("virtuoso")
    rows = (f'A <urn:s{n}> P "{n:0100000}" G' for n in range(110))
    replica.append(f"[{' / '.join(rows)}]")
    assert "--split-transactions" in replica.run("sync").err
    assert replica.read_quads() == set()
    replica.sync("--split-transactions")
    assert len(replica.read_quads()) == 110 and len(replica.read_records()) == 1


@pytest.mark.parametrize(
    ("options", "batches"),
    [([], 7), (["--dialect", "fuseki"], 3), (["--dialect", "fuseki", "--batch-size", 10_000], 7)],
)
def test_batches_grow_on_fuseki_unless_their_size_is_set(create_replica, options, batches):
    replica = create_replica("oxigraph")
    transaction = "TX .\n" + "A <urn:s> <urn:p> <urn:o> .\n" * 1000 + "TC .\n"
    (replica.log / "patch-1.rdfp").write_text(transaction * 70)
    assert replica.sync(*options)["batches"] == batches
