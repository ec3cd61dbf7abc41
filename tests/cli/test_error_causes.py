"""Errors name their true cause, keep their priority, and do not crash the process."""

import json
import subprocess

import pyoxigraph
import pytest

from tests.servers.base import find_free_ports
from tests.support import SYNCD, build_patch, run_cli


@pytest.fixture
def filled_store(log, store):
    (log / "patch-1").write_text(build_patch("[A S P 1]"))
    assert run_cli("sync", log, "--to", store).code == 0
    return store


def test_corrupt_store_with_lock_in_its_path_is_not_reported_as_locked(filled_store):
    store = filled_store.rename(filled_store.with_name("blocks"))
    (store / "CURRENT").write_text("MANIFEST-999999\n")
    result = run_cli("query", store, "ASK {}")
    assert result.code == 78 and "cannot open the store" in result.err


def test_store_that_another_process_has_open_is_reported_as_locked(filled_store):
    holder = pyoxigraph.Store(filled_store)
    result = subprocess.run([SYNCD, "query", filled_store, "ASK {}"], capture_output=True)
    del holder
    assert result.returncode == 75 and b"another process" in result.stderr


def test_verify_ranks_a_data_error_above_an_outage(filled_store, log, tmp_path):
    (log / "patch-1").write_text(build_patch("[A S P 2]"))
    pipelines = [
        {"source": str(log), "target": str(filled_store)},
        {
            "name": "down",
            "source": str(log),
            "target": f"http://127.0.0.1:{find_free_ports(1)[0]}/",
        },
    ]
    (config := tmp_path / "syncd.yaml").write_text(json.dumps({"pipelines": pipelines}))
    result = run_cli("verify", "--config", config, "--json")
    exit_codes = [json.loads(line)["error"]["exit_code"] for line in result.out.splitlines()]
    assert (exit_codes, result.code) == ([65, 75], 65)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pattern", "exit_code", "expected_text"),
    [
        (
            f"?s ?p ?o FILTER({' || '.join(f'?o = {n}' for n in range(10_000))})",
            65,
            "limit is 5,000",
        ),
        ("{" * 10_000 + "}" * 10_000, 0, "true"),
        (f"FILTER(STRLEN('{'(' * 200_000}'))", 0, "true"),
        ("{" * 200_000, 65, "limit is 100,000"),
    ],
    ids=["disjunction", "nesting", "long_literal", "past_limit"],
)
def test_large_query_does_not_overflow_the_stack(filled_store, pattern, exit_code, expected_text):
    command = [SYNCD, "query", filled_store, "-"]
    result = subprocess.run(command, input=f"ASK {{{pattern}}}", capture_output=True, text=True)
    assert result.returncode == exit_code
    assert expected_text in result.stdout + result.stderr


@pytest.mark.parametrize(
    "setting",
    [
        "auth: {user: a, password:S3CRET}",
        "auth: {user: a, password: ab,S3CRET}",
        "auth: {user: a, password S3CRET}",
        "auth: {user: a, password=S3CRET: b}",
        "headers: {Authorization:Bearer S3CRET}",
    ],
)
def test_mistyped_yaml_does_not_print_the_secret(tmp_path, setting):
    config = tmp_path / "syncd.yaml"
    config.write_text(f"pipelines: [{{source: log, target: {{location: store, {setting}}}}}]")
    result = run_cli("sync", "--config", config)
    assert result.code == 78 and "S3CRET" not in result.err
    assert "a key has no value" in result.err or "password=… is not a known" in result.err
