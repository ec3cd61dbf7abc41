import pytest

from tests.proxy import Response
from tests.servers.base import find_free_ports
from tests.support import run_cli


def list_failed_checks(result):
    return [part for part, check in result.json["checks"].items() if check and not check["ok"]]


def test_check_reports_the_dialect_and_changes_nothing(replica, store, state_home):
    replica.append("[A S P 1] [A S P 2]")
    graphs = "SELECT DISTINCT ?g { GRAPH ?g {} } ORDER BY ?g"
    before = replica.server and replica.server.select(graphs)
    result = replica.run("check", "--json")
    assert result.code == 0 and result.json["ok"] and result.json["guarantee"]
    assert result.json["dialect"] == replica.kind.replace("embedded", "oxigraph")
    assert "2 transactions" in result.json["checks"]["next"]["finding"]
    assert not store.exists() and not state_home.exists()
    if replica.server:
        assert replica.server.select(graphs) == before and replica.read_quads() == set()
        assert not replica.server.select("SELECT * { GRAPH <urn:syncd:state> { ?s ?p ?o } }")
    replica.sync()
    records = replica.read_records()
    assert f"at {records[0].position.display_name}; nothing new" in replica.run("check").out
    assert replica.read_records() == records


def test_check_reports_each_failure_and_the_most_severe_exit_code(tmp_path):
    closed_url = f"http://127.0.0.1:{find_free_ports(1)[0]}/ds"
    result = run_cli("check", tmp_path / "missing", "--to", closed_url, "--json")
    assert list_failed_checks(result) == ["log", "store"] and result.code == 78
    assert run_cli("check", tmp_path, "--to", closed_url).code == 75


@pytest.mark.parametrize(
    ("response", "expected_message"),
    [(Response(403), "denies access"), (Response(204), "does not return the update")],
)
def test_check_detects_an_unwritable_store(oxigraph_replica, response, expected_message):
    oxigraph_replica.proxy.intercept = lambda request: (
        response if request.is_update else oxigraph_replica.proxy.forward_request(request)
    )
    result = oxigraph_replica.run("check")
    assert (
        result.code == 78 and "write      FAILED" in result.out and expected_message in result.err
    )


def test_check_detects_errors_of_the_next_sync(create_replica):
    replica = create_replica("oxigraph").append("[A S P 1]")
    assert "requires Fuseki" in replica.run("check", "--blank-nodes", "native").err
    replica.sync()
    assert "[settings-changed]" in replica.run("check", "--default-graph", "urn:other").err
    assert list_failed_checks(replica.append("[A S P]").run("check", "--json")) == ["next"]


def test_check_detects_unusable_directories(log, tmp_path):
    (tmp_path / "file").touch()
    assert "is not empty" in run_cli("check", log, "--to", tmp_path).err
    result = run_cli("check", log, "--to", tmp_path / "new", "--state-dir", tmp_path / "file")
    assert result.code == 78 and "state      FAILED" in result.out


def test_check_does_not_consume_standard_input(store):
    assert "was not read" in run_cli("check", "-", "--to", store, stdin=b"junk").out


@pytest.mark.interop
def test_virtuoso_requires_the_default_graph_setting(create_replica):
    replica = create_replica("virtuoso").append("[A S P 1]")
    replica.options = []
    for command in ("check", "sync"):
        result = replica.run(command)
        assert result.code == 78 and "--default-graph IRI" in result.err
    replica.sync("--default-graph", "urn:g")
    assert replica.read_values() == ["1"]
