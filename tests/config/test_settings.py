import os
import subprocess
from dataclasses import asdict

import pytest

from syncd.cli.flags import DAEMON_FLAGS, TARGET_FLAGS
from syncd.cli.pipeline_selection import PipelineSelection
from syncd.errors import ConfigError
from tests.support import SYNCD, build_patch, read_integer_objects, read_quads, run_cli

PIPELINE = "pipelines:\n  - source: log\n    target: store\n"


@pytest.fixture
def run_sync(tmp_path, log):
    (log / "p.rdfp").write_text(build_patch("[A S P 1 / A S P 2 G]"))

    def run(config, *flags):
        (tmp_path / "syncd.yaml").write_bytes(config.encode())
        return run_cli("sync", "--config", tmp_path / "syncd.yaml", *flags)

    return run


@pytest.fixture
def load_pipeline(tmp_path):
    """Return a function that loads a file's first pipeline, with flag values by name."""

    def load_first_pipeline(config, flag_values=None):
        (tmp_path / "syncd.yaml").write_text(config)
        flags_by_name = {flag.name: flag for flag in (*DAEMON_FLAGS, *TARGET_FLAGS)}
        flags = {flags_by_name[name]: value for name, value in (flag_values or {}).items()}
        return (
            PipelineSelection(None, None, str(tmp_path / "syncd.yaml"), None, flags)
            .load_settings()
            .pipelines[0]
        )

    return load_first_pipeline


def build_auth_config(auth):
    return PIPELINE.replace("store", f"{{location: 'http://127.0.0.1:1', auth: {{{auth}}}}}")


@pytest.mark.parametrize("saved", [PIPELINE, "\ufeff" + PIPELINE.replace("\n", "\r\n\r\n").strip()])
def test_relative_paths_resolve_against_the_file(run_sync, store, saved):
    assert run_sync(saved).out.startswith("log: applied 1 transaction")
    assert read_integer_objects(store) == [1, 2]


def test_variables_are_expanded_and_flags_override_the_file(run_sync, store, monkeypatch):
    monkeypatch.setenv("STORE_PATH", "store")
    config = PIPELINE.replace("store", "${STORE_PATH}") + "    default-graph: urn:file\n"
    assert run_sync(config, "--default-graph", "urn:flag").code == 0
    assert {g for *_, g in read_quads(store)} == {"<urn:flag>", "<urn:g>"}


@pytest.mark.parametrize(
    ("addition", "message"),
    [
        ("    batchsize: 5", "pipelines[0].batchsize is not a known setting"),
        ("    batch-size: 0", "batch-size should be greater than or equal to 1"),
        ("    poll: 5", "with its unit"),
        ("    skolem-base: genid/", "relative IRI"),
        ("    target: other", "target is specified twice"),
        ("    name: ${NOT_SET_ANYWHERE}", "NOT_SET_ANYWHERE is not set"),
        ("  - {source: a/log, target: other}", "two pipelines are named log"),
        ("    transformers: [{name: Ldio:SparqlConstructTransformer}]", "is not supported"),
        ("  - log", "pipelines[1] should be a mapping"),
        ("metrics: 99999", "metrics must be a port or HOST:PORT"),
        ("\tname: x", "line 4"),
        ("x: " + "[" * 5000, "invalid YAML"),
        ("#" * 2**20, "limit of 1 MiB"),
    ],
    ids=lambda text: text[:25],
)
def test_invalid_file_is_rejected_without_side_effects(run_sync, store, addition, message):
    result = run_sync(PIPELINE + addition)
    assert result.code == 78 and message in result.err
    assert not store.exists()


def test_alias_expansion_is_limited(run_sync):
    levels = "".join(f"l{n}: &l{n} [{f'*l{n - 1}, ' * 9}]\n" for n in range(1, 12))
    assert "200,000 values" in run_sync(f"l0: &l0 x\n{levels}").err


@pytest.mark.parametrize(
    "target",
    [
        "{location: 'http://127.0.0.1:1', auth: {password: hunter2}}",
        "{location: 'http://127.0.0.1:1', auth: {user: u, password: [hunter2]}}",
        "{location: 'http://127.0.0.1:1', auth: {user: u, password: *hunter2}}",
        "{location: 'http://127.0.0.1:1', auth: {user: u, password: 'hunter2}}",
        "u:hunter2@127.0.0.1:1/ds",
    ],
)
def test_errors_do_not_quote_secrets(run_sync, target):
    result = run_sync(PIPELINE.replace("store", target))
    assert result.code == 78 and "hunter2" not in result.err + result.out


def test_one_halted_pipeline_does_not_stop_the_next(run_sync, tmp_path, store):
    (tmp_path / "bad.rdfp").write_text(build_patch("[A S P]"))
    config = "pipelines:\n  - {source: bad.rdfp, target: store}\n  - {source: log, target: store}\n"
    result = run_sync(config)
    assert (result.code, read_integer_objects(store)) == (65, [1, 2])
    assert f"syncd skip --config {tmp_path}/syncd.yaml --name bad.rdfp --at start" in result.err
    assert run_sync(config, "--name", "log").code == 0
    assert run_sync(config, "--name", "other").code == 2
    assert run_cli("reset", "--config", tmp_path / "syncd.yaml").code == 2


def test_a_crashing_transformer_is_reported_and_stops_no_other(
    run_sync, tmp_path, store, monkeypatch
):
    code = "import syncd\nclass T(syncd.RDFChangesWrapper):\n    def add(self, *quad): 1 / 0"
    (tmp_path / "crashing.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    second = "    transformers: [{name: 'crashing:T'}]\n  - {name: b, source: log, target: store}"
    result = run_sync(PIPELINE + second, "--json")
    assert (result.code, len(result.out.splitlines()), read_integer_objects(store)) == (
        1,
        2,
        [1, 2],
    )
    status = run_cli("status", "--config", tmp_path / "syncd.yaml")
    assert status.code == 1 and "ZeroDivisionError" in status.out


def test_source_requires_a_target(log):
    assert run_cli("sync", log).code == 2


def test_versioning_without_a_cursor_is_refused(run_sync, store):
    block = "    transformers: [{name: Ldio:VersionObjectCreator, config: {member-type: <urn:T>}}]"
    assert "requires a cursor" in run_sync(PIPELINE + block, "--no-cursor").err
    assert not store.exists()


@pytest.mark.parametrize("text", ["1:17", "0123", "1.10", "1_000", "2027-01-05"])
def test_numeric_text_is_not_converted(load_pipeline, text):
    config = (
        build_auth_config(f"user: u, password: {text}")
        + f"    name: {text}\n    start-at: {text}\n"
    )
    settings = load_pipeline(config)
    assert (settings.name, settings.start_at, settings.target.auth.read_secret()) == (
        text,
        text,
        text,
    )


def test_numeric_settings_are_parsed_as_numbers(load_pipeline):
    block = "    transformers: [{config: {limits: [5, 0.50]}, name: 007}]\n"
    settings = load_pipeline(PIPELINE + block + "    batch-size: 10_000")
    assert asdict(settings.transformers[0]) == {"name": "007", "config": {"limits": [5, 0.5]}}
    assert settings.batch_size == 10_000


def test_flag_removes_mutually_exclusive_keys(load_pipeline, tmp_path):
    assert load_pipeline(PIPELINE + "    schedule: '@daily'", {"poll": "5s"}).schedule is None
    assert load_pipeline(PIPELINE + "    poll: 5s", {"schedule": "@daily"}).schedule == "@daily"
    with pytest.raises(ConfigError, match="not both"):
        load_pipeline(PIPELINE, {"poll": "5s", "schedule": "@daily"})
    (tmp_path / "secret").write_text("new")
    for flag, kind in (("password-file", "basic"), ("token-file", "bearer")):
        config = build_auth_config("type: basic, user: u, password: old")
        access = load_pipeline(
            config, {flag: str(tmp_path / "secret")}
        ).target.build_connection_options()
        assert (access.auth, access.secret) == (kind, "new")


@pytest.mark.parametrize("saved", ["a b ", "\ufeffa b \r\n", "\na b \n \n\t\n"])
def test_a_password_file_may_have_blank_lines(load_pipeline, tmp_path, saved):
    (tmp_path / "secret").write_bytes(saved.encode())
    assert (
        load_pipeline(build_auth_config("user: u, password-file: secret")).target.auth.read_secret()
        == "a b "
    )


def test_a_graph_pattern_may_begin_with_a_star(run_sync, store):
    assert run_sync(PIPELINE + "    graphs: {select: '*', drop: '*:g'}").code == 0
    assert read_integer_objects(store) == [1]


@pytest.mark.parametrize("source", ["u:hunter2@host/ds", "http:/u:hunter2@host/ds", "host:1066/ds"])
def test_a_source_url_without_its_scheme_is_rejected(store, source):
    result = run_cli("sync", source, "--to", store)
    assert result.code == 78 and "resembles a URL" in result.err and "hunter2" not in result.err


def test_non_ascii_name_works_in_an_ascii_locale(run_sync, tmp_path):
    assert run_sync(PIPELINE + "    name: café").code == 0
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [SYNCD, "sync", "--config", tmp_path / "syncd.yaml"]
    assert "café: nothing new".encode() in subprocess.check_output(command, env=os.environ | locale)


@pytest.mark.parametrize("addition", ["schedule: every day", "transformers: [{name: Ldio:Other}]"])
def test_check_and_daemon_reject_the_same_settings(tmp_path, log, addition):
    (tmp_path / "syncd.yaml").write_text(f"{PIPELINE}    {addition}")
    result = run_cli("check", "--config", tmp_path / "syncd.yaml")
    assert result.code == 78 and "settings   FAILED" in result.out


def test_settle_may_be_zero_but_poll_may_not(run_sync, tmp_path):
    assert run_sync(f"{PIPELINE}    poll: 0s\n").code == 78
    assert run_sync(PIPELINE, "--settle", "0s").code == 0
    assert len(read_quads(str(tmp_path / "store"))) == 2
