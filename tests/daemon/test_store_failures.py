"""A transaction that the store keeps failing, under the daemon."""

from tests.support import build_patch, read_integer_objects, wait_until


def test_halt_for_an_unrecognised_failure_clears_when_the_store_recovers(
    start_daemon, log, fault_proxy, oxigraph
):
    (log / "patch-1.rdfp").write_text(build_patch("[A S P 1] [A S <urn:poison> 2] [A S P 3]"))
    fault_proxy.select_error_status = lambda body, _: "poison" in body and 500
    daemon = start_daemon({"source": log, "target": fault_proxy.url, "ignore-bad-tuples": True})
    (halt,) = wait_until(lambda: daemon.list_events("pipeline_halted"))
    assert "line 4" in halt["where"] and read_integer_objects(oxigraph.url) == [1]
    assert daemon.run_command("status").code == 65
    # Later attempts stay halted, and write nothing.
    query = "SELECT ?o { GRAPH ?g { ?s <urn:syncd:cursor> ?o } }"
    records = oxigraph.select(query)
    wait_until(lambda: daemon.service.list_trackers()[0].error_counts["halted"] >= 3)
    assert len(daemon.list_events("pipeline_halted")) == 1 and oxigraph.select(query) == records
    fault_proxy.select_error_status = lambda body, _: None
    wait_until(lambda: read_integer_objects(oxigraph.url) == [1, 2, 3])
    daemon.wait_for_state("following")
