"""A target's query parameters identify it; its secrets are never printed."""

import json
import shutil

import pytest

from syncd.cli.pipeline_selection import PipelineSelection
from syncd.http.redaction import redact_url
from tests.golden.scenario import compute_state_directory_name
from tests.replication.test_form_backfill import sync_as_format_1
from tests.support import build_patch, run_cli

URL = "http://127.0.0.1:1/update"


def get_state_directory(target, migrate=False):
    settings = PipelineSelection("log", target, None, "golden", {}).load_settings()
    if migrate:
        settings.migrate_state_directory(settings.pipelines[0])
    return settings.get_state_directory(settings.pipelines[0])


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("http://ann:S3@db/ds?tenant=a&token=S3#S3", "http://db/ds?tenant=a&token=***"),
        ("http://db?tenant=a&S3&%74oken=S3", "http://db?tenant=a&***&%74oken=***"),
        ("http://db/ds?tenant=a;token=S3&via=http://u:S3@h", "http://db/ds?tenant=***&via=***"),
        ("http://ann:S3/c?r=S3@db/ds", "http://db/ds"),
    ],
)
def test_only_secrets_are_redacted(url, expected):
    assert redact_url(url) == expected


def test_remedy_keeps_the_query_string(log, oxigraph):
    (log / "patch-1").write_text(build_patch("[A S P]"))
    result = run_cli("sync", log, "--to", f"{oxigraph.url}?tenant=a&token=S3CRET")
    assert result.code == 65 and "?tenant=a&token=***' --at" in result.err
    assert "S3CRET" not in result.err


def test_tenants_have_separate_state_that_survives_a_token_change():
    directory = get_state_directory(f"{URL}?tenant=a&token=1")
    assert directory == get_state_directory(f"{URL}?token=2&tenant=a")
    assert directory != get_state_directory(f"{URL}?tenant=b&token=1")


def test_state_stored_without_the_query_string_is_found(state_home):
    (old_directory := state_home / compute_state_directory_name(URL)).mkdir(parents=True)
    (old_directory / "dead-letters.jsonl").write_text("{}\n")
    urls = [URL + query for query in ("", "?tenant=a", "?tenant=b")]
    assert {get_state_directory(url) for url in urls} == {old_directory}
    assert list(state_home.iterdir()) == [old_directory]
    directories = {get_state_directory(url, migrate=True) for url in urls}
    assert [(path / "dead-letters.jsonl").read_text() for path in directories] == ["{}\n"] * 3


@pytest.mark.parametrize("is_owner", [False, True])
def test_old_state_is_used_only_with_its_cursor(log, oxigraph, state_home, is_owner):
    (log / "patch-1").write_text(build_patch("[A S P 1]"))
    url = f"{oxigraph.url}?tenant=b"
    arguments = (log, "--to", url, "--name", "golden")
    if is_owner:
        sync_as_format_1(log, url, "--name", "golden")
        shutil.rmtree(state_home)
    (old_directory := state_home / compute_state_directory_name(oxigraph.url)).mkdir(parents=True)
    letter = dict.fromkeys(("time", "transaction", "source", "cause", "text"), "old-letter")
    letter |= {"by": "store", "line": 1}
    (old_directory / "dead-letters.jsonl").write_text(f"{json.dumps(letter)}\n")
    (old_directory / "clock.sqlite").touch()
    for _ in range(2):
        assert ("old-letter" in run_cli("status", *arguments, "--skipped").out) == is_owner
        assert run_cli("sync", *arguments).code == 0
    assert len(list(state_home.glob("*/clock.sqlite"))) == 1 + is_owner


@pytest.mark.parametrize("command", ["sync", "status", "check"])
@pytest.mark.parametrize("flags", [["--user=a", "--password-file"], ["--token-file"]])
def test_secret_given_as_a_file_name_is_not_printed(log, state_home, command, flags):
    result = run_cli(command, log, "--to", URL, *flags, "S3CRET", "--json")
    reports = [path.read_text() for path in state_home.glob("*/*.json")]
    assert result.code == 78 and "S3CRET" not in str([result, reports])
    assert flags[-1].removeprefix("--") in result.out + result.err
