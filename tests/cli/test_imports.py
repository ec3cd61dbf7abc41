"""Imports take most of a short command's time, so each command imports only what it uses."""

import subprocess
import sys

import pytest

from tests.support import build_patch, run_cli

PROGRAM = """
import sys
from syncd.cli.app import run_command
assert run_command(sys.argv[1:]) == 0
print(*sys.modules)
"""
UNUSED_BY_IDLE_SYNC = {
    *("apscheduler", "authlib", "html", "http.cookiejar", "httpx", "prometheus_client", "rdflib"),
    *("pydantic", "rich", "sqlite3", "structlog", "thrift", "urllib3", "xml.etree", "yaml"),
    "syncd.capture",
    "syncd.log_store.patches",
    "syncd.operations.status",
    "syncd.replication.log_target",
    "syncd.replication.provenance",
    "syncd.transforms.versioning",
}


def list_imports(*arguments):
    command = [sys.executable, "-c", PROGRAM, *arguments]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
    return set(process.stdout.splitlines()[-1].split())


@pytest.fixture
def patch_file(tmp_path):
    (tmp_path / "log.rdfp").write_text(build_patch("[A S P 1]"))
    return tmp_path / "log.rdfp"


def test_sync_into_the_embedded_store_imports_no_unused_feature(patch_file, tmp_path):
    arguments = ("sync", patch_file, "--to", tmp_path / "store")
    assert not list_imports(*arguments) & {"http.client", "rdflib", "syncd.transforms.versioning"}
    assert not list_imports(*arguments) & {*UNUSED_BY_IDLE_SYNC, "http.client"}


def test_idle_sync_into_a_server_imports_no_unused_feature(patch_file, oxigraph):
    arguments = ("sync", patch_file, "--to", oxigraph.url)
    assert run_cli(*arguments).code == 0
    assert not list_imports(*arguments) & {*UNUSED_BY_IDLE_SYNC, "pyoxigraph"}


def test_help_convert_and_diff_import_no_settings_model(patch_file, tmp_path):
    (document := tmp_path / "data.ttl").write_text("<urn:s> <urn:p> 1 .")
    for arguments in (
        ["--help"],
        ["convert", patch_file, "--format", "update"],
        ["diff", document, document],
    ):
        assert not list_imports(*arguments) & {
            "http.client",
            "pydantic_core",
            "rdflib",
            "structlog",
        }
