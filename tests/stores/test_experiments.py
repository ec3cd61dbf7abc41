"""The experiments that precede a first write, against servers that pass and that fail them."""

import re
import time
from contextlib import closing

import pytest

from syncd.stores.registry import open_store
from syncd.stores.write_check import run_experiments
from tests.proxy import Response
from tests.servers.oxigraph import Oxigraph
from tests.support import P, S

PROBE = b"urn:syncd:probe:"
ALL_GRAPHS = "SELECT DISTINCT ?g { GRAPH ?g {} }"


def count_probes(server):
    return len(server.select("SELECT * { GRAPH ?g { ?s <urn:syncd:probe> ?o } }"))


def record_requests(replica):
    requests = []
    replica.proxy.intercept = lambda request: (
        requests.append(request) or replica.proxy.forward_request(request)
    )
    return requests


def ignore_guard(body):
    return re.sub(rb"\nWHERE \{\nGRAPH.*", b"\nWHERE {}", body, flags=re.S)


def ignore_guard_for_deletes(body):
    return re.sub(rb"^DELETE (\{.*\n\})\nINSERT ", rb"DELETE DATA \1 ; INSERT ", body, flags=re.S)


def ignore_guard_for_inserts(body):
    match = re.match(rb"DELETE .*\nINSERT (\{.*\n\})\nWHERE", body, re.S)
    return body + b" ; INSERT DATA " + match[1] if match else body


@pytest.mark.parametrize("command", ["sync", "check"])
@pytest.mark.parametrize(
    "rewrite", [ignore_guard, ignore_guard_for_deletes, ignore_guard_for_inserts]
)
def test_store_that_applies_a_stale_request_is_refused(oxigraph_replica, rewrite, command):
    oxigraph_replica.proxy.intercept = lambda request: oxigraph_replica.proxy.forward_request(
        request._replace(body=rewrite(request.body))
    )
    result = oxigraph_replica.run(command)
    assert result.code == 78 and "guard was stale" in result.err
    assert oxigraph_replica.read_quads() == set() and count_probes(oxigraph_replica.server) == 0


def test_lost_stale_request_does_not_validate_the_guard(oxigraph_replica, retry_delays):
    def lose_stale_request(request):
        is_stale = re.search(rb"WHERE \{\nGRAPH \S+ \{\n<" + PROBE, request.body)
        return None if is_stale else oxigraph_replica.proxy.forward_request(request)

    oxigraph_replica.proxy.intercept = lose_stale_request
    assert oxigraph_replica.run("sync").code == 75
    assert oxigraph_replica.read_quads() == set() and count_probes(oxigraph_replica.server) == 0


def test_experiments_run_once_and_only_before_data(proxied_replica):
    requests = record_requests(proxied_replica)

    def count_probe_requests(*arguments):
        requests.clear()
        assert proxied_replica.run("sync", *arguments).code == 0
        return sum(PROBE in request.body for request in requests)

    assert count_probe_requests() == 0
    proxied_replica.append("[A S P 1]")
    assert count_probe_requests("--dry-run") == 0
    request_count = count_probe_requests()
    assert request_count > 0 and count_probe_requests() == 0
    proxied_replica.append("[A S P 2] [A S P 3] [A S P 4]")
    assert count_probe_requests("--batch-size", 1) == request_count
    assert count_probes(proxied_replica.server) == 0


@pytest.mark.parametrize("dialect", ["oxigraph", "generic"])
@pytest.mark.parametrize("commands", [("sync", "sync"), ("check", "check"), ("check", "sync")])
def test_interrupted_experiment_is_cleaned_up_by_the_next(
    oxigraph_replica, retry_delays, dialect, commands
):
    def fail_after_first_probe(request):
        return (
            Response(503)
            if count_probes(oxigraph_replica.server)
            else oxigraph_replica.proxy.forward_request(request)
        )

    oxigraph_replica.options = ["--dialect", dialect]
    oxigraph_replica.proxy.intercept = fail_after_first_probe
    assert oxigraph_replica.run(commands[0]).code == 75 and count_probes(oxigraph_replica.server)
    oxigraph_replica.proxy.intercept = oxigraph_replica.proxy.forward_request
    assert (
        oxigraph_replica.run(commands[1]).code == 0 and count_probes(oxigraph_replica.server) == 0
    )
    graphs = [row["g"]["value"] for row in oxigraph_replica.server.select(ALL_GRAPHS)]
    assert graphs == ["urn:syncd:state"] * (commands[1] == "sync")


def test_concurrent_cleanup_is_not_reported_as_store_error(oxigraph_replica):
    results = []

    def run_check_during_experiment(request):
        if request.is_update and count_probes(oxigraph_replica.server) and not results:
            with closing(open_store(oxigraph_replica.location)) as store:
                results.append(run_experiments(store, "urn:syncd:state", "log", native=False))
        return oxigraph_replica.proxy.forward_request(request)

    oxigraph_replica.proxy.intercept = run_check_during_experiment
    oxigraph_replica.sync()
    assert (
        results == [False]
        and oxigraph_replica.read_values() == ["1"]
        and count_probes(oxigraph_replica.server) == 0
    )


@pytest.fixture(scope="module")
def union_server(tmp_path_factory):
    with Oxigraph(tmp_path_factory.mktemp("union"), union_default_graph=True) as server:
        yield server


@pytest.fixture
def union_replica(create_replica, union_server):
    """A server of unknown kind whose default graph is the union."""
    replica = create_replica("oxigraph")
    union_server.clear()
    replica.server, replica.options = union_server, ["--dialect", "generic"]
    replica.to = replica.location = union_server.url
    return replica


@pytest.mark.parametrize("options", [[], ["--no-cursor"]])
def test_union_default_graph_halts_at_the_first_default_graph_row(union_replica, options):
    result = union_replica.append("[A S P 1 G] [A S P 2]").run("sync", *options)
    assert result.code == 78 and "--default-graph" in result.err and "line 4" in result.err
    rows = union_replica.server.select(f"SELECT ?o {{ {S} {P} ?o }}")
    assert [row["o"]["value"] for row in rows] == ["1"]
    assert count_probes(union_replica.server) == 0


def test_check_fails_on_a_union_only_if_the_log_uses_the_default_graph(union_replica):
    result = union_replica.append("[A S P 1 G]").run("check")
    assert result.code == 0 and "is the union" in result.out
    assert union_replica.append("[A S P 2]").run("check").code == 78
    assert union_replica.run("check", "--default-graph", "urn:main").code == 0
    assert union_replica.sync("--default-graph", "urn:main")["added"] == 2


def test_union_default_graph_is_not_cleared(union_replica):
    union_replica.append("[A S P 1 G]").sync()
    result = union_replica.run("reset", "--clear", "default", "--yes")
    assert result.code == 78 and "union" in result.err and len(union_replica.read_records()) == 1


def test_delete_that_reaches_named_graphs_halts_although_queries_do_not(oxigraph_replica):
    def delete_from_every_graph(request):
        body = re.sub(
            rb"^DELETE DATA \{(\n<[^}]*)\}$", rb"DELETE WHERE { GRAPH ?g {\1} }", request.body
        )
        return oxigraph_replica.proxy.forward_request(request._replace(body=body))

    oxigraph_replica.proxy.intercept = delete_from_every_graph
    result = oxigraph_replica.run("sync", "--dialect", "generic")
    assert result.code == 78 and "union" in result.err and oxigraph_replica.read_quads() == set()


def test_missing_cursor_is_reported_and_the_store_recovers(oxigraph_replica):
    assert oxigraph_replica.run("sync").err == ""
    oxigraph_replica.server.update("DROP GRAPH <urn:syncd:state>")
    assert oxigraph_replica.run("sync", "--dry-run").code == 0
    result = oxigraph_replica.run("sync")
    assert result.code == 0 and "does not persist named graphs" in result.err
    oxigraph_replica.server.clear()
    result = oxigraph_replica.run("sync")
    assert (
        result.code == 0
        and "emptied or replaced" in result.err
        and oxigraph_replica.read_values() == ["1"]
    )
    assert oxigraph_replica.run("sync").err == ""
    assert oxigraph_replica.run("reset").code == 0
    assert oxigraph_replica.run("sync").err == ""


def test_expired_probes_of_another_pipeline_are_deleted(oxigraph_replica):
    server, now = oxigraph_replica.server, int(time.time())
    for name, timestamp in (("killed", now - 3600), ("running", now)):
        subject = f"<urn:syncd:probe:{name}>"
        triple = f'{subject} <urn:syncd:probe> "{timestamp}-0"'
        server.update(f"INSERT DATA {{ GRAPH {subject} {{ {triple} }} }}")
    oxigraph_replica.append("[A S P 1 G]").sync()
    rows = server.select("SELECT ?g { GRAPH ?g { ?s <urn:syncd:probe> ?o } }")
    assert [row["g"]["value"] for row in rows] == ["urn:syncd:probe:running"]
