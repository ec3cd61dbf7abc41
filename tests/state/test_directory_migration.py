"""Only a state directory that 0.1.0 created is copied for a target with a query string."""

from tests.support import build_patch, run_cli


def test_new_pipeline_does_not_inherit_another_tenants_dead_letters(log, oxigraph):
    (log / "patch-1").write_text(build_patch("[A S P 1] [A S P / A S P 2]"))
    assert run_cli("sync", log, "--to", oxigraph.url, "--batch-size", 1).code == 65
    assert run_cli("sync", log, "--to", oxigraph.url, "--ignore-bad-tuples").code == 0
    first, second = (
        run_cli("status", log, "--to", oxigraph.url + query, "--skipped", "--json").json
        for query in ("", "?tenant=b")
    )
    assert (len(first["dead_letters"]), second["dead_letters"]) == (1, [])
