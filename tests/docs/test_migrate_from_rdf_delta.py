"""A writer and a running replica continue after docs/guides/migrate-from-rdf-delta.md."""

import pytest

from tests.servers.delta import Delta
from tests.support import build_patch, read_integer_objects

PAGE = "guides/migrate-from-rdf-delta.md"


@pytest.mark.interop
def test_writer_and_replica_continue_on_new_server(guide, tmp_path):
    pipeline = "http://localhost:1066/books --to replica"
    with Delta(tmp_path / "delta") as delta:
        guide.ports[1066] = delta.port
        delta.create_log("books")
        delta.append("books", build_patch("[A S P 1 / A S P 2]"))
        guide.run_command(f"syncd run {pipeline} --poll 100ms &")
        guide.run_page(PAGE, "Copy the log")
        delta.append("books", build_patch("[A S P 3]"))
        guide.run_page(PAGE, "Copy the last patches")
        guide.run_command(f"syncd wait {pipeline} --max-wait 1m")
        description = delta.call_rpc("describe_datasource", name="books")
        delta.stop()
        guide.run_page(PAGE, "Replace the server")
        # The same client, at the same address, now reaches syncd.
        assert delta.call_rpc("describe_datasource", name="books")["id"] == description["id"]
        assert delta.append("books", build_patch("[D S P 1 / A S P 4]")) == 3
    guide.run_command(f"syncd wait {pipeline} --max-wait 1m")
    guide.stop_commands("syncd run")
    assert read_integer_objects(str(guide.directory / "replica")) == [2, 3, 4]
