"""Compressed documents, `base` and `context`, through each command that reads RDF files."""

import json
import zipfile

import pyoxigraph
import pytest

from syncd.filesystem.compression import zstd
from tests.formats.test_documents import format_xml, read_document
from tests.support import P, S, build_patch, read_quads, run_cli

BASE = "https://example.org/"
CONTEXT_URL = "https://example.org/context?v=1"
CONTEXT = json.dumps({"@context": {"p": "urn:p"}})
EXPECTED = (f"<{BASE}s>", P, '"x"', "")


def write_document(path, context=CONTEXT_URL, subject="s"):
    path.write_text(json.dumps({"@context": context, "@id": subject, "p": "x"}))
    return path


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.fixture
def flags(tmp_path):
    (tmp_path / "context.jsonld").write_text(CONTEXT)
    return ["--base", BASE, "--context", f"{CONTEXT_URL}={tmp_path / 'context.jsonld'}"]


@pytest.mark.parametrize("command", [("convert", "--format", "nquads"), ("diff", "/dev/null")])
def test_convert_and_diff_take_the_flags_that_errors_name(command, log, flags):
    arguments = [*command, write_document(log / "a.json")]
    assert f"--context '{CONTEXT_URL}=FILE'" in run_cli(*arguments).err
    assert "--base IRI" in run_cli(*arguments, *flags[2:]).err
    assert " ".join(EXPECTED) in run_cli(*arguments, *flags).out


def test_snapshot_takes_base_and_context(tmp_path, log, store, flags):
    (log / "patch-1").write_text(build_patch("[D S P 1]"))
    arguments = [log, "--to", store, "--snapshot", write_document(tmp_path / "a.jsonld"), *flags]
    assert run_cli("sync", *arguments).code == 0
    assert read_quads(store) == {EXPECTED}
    assert run_cli("verify", *arguments).code == 0


def test_source_settings_may_be_added_but_not_changed(tmp_path, log, store, flags):
    (log / "1.ttl").write_text(f"{S} {P} {S} .")
    write_document(log / "2.jsonld")
    arguments = [log / "*", "--to", store]
    assert run_cli("sync", *arguments).code == 65
    assert run_cli("sync", *arguments, *flags).code == 0
    assert read_quads(store) == {(S, P, S, ""), EXPECTED}
    assert run_cli("verify", *arguments, *flags).code == 0
    result = run_cli("sync", *arguments, "--base", "urn:other:", *flags[2:])
    assert result.code == 78 and "base was" in result.err
    (tmp_path / "context.jsonld").write_text(CONTEXT.replace("urn:p", "urn:q"))
    result = run_cli("sync", *arguments, *flags)
    assert result.code == 78 and f"context {CONTEXT_URL} was" in result.err


def test_configuration_keys_are_relative_to_the_file(tmp_path, log, store, flags):
    pipeline = {"source": str(log / "*"), "target": str(store), "base": BASE}
    pipeline["context"] = {CONTEXT_URL: "context.jsonld"}
    (config := tmp_path / "syncd.yaml").write_text(json.dumps({"pipelines": [pipeline]}))
    document = write_document(log / "1.jsonld")
    assert run_cli("sync", "--config", config).code == 0
    assert read_quads(store) == {EXPECTED}
    output = run_cli("convert", document, "--format", "nquads", "--config", config).out
    assert output == f"{' '.join(EXPECTED)}.\n"


def test_only_a_context_in_the_documents_directory_is_read(tmp_path, log, flags):
    (log / "my context.jsonld").write_text(CONTEXT)
    document = write_document(log / "a.jsonld", "my context.jsonld")
    assert " ".join(EXPECTED) in run_cli("diff", "/dev/null", document, "--base", BASE).out
    write_document(document, "../context.jsonld", "urn:s")
    url = (tmp_path / "context.jsonld").as_uri()
    assert f"--context {url}=FILE" in run_cli("diff", "/dev/null", document).err
    option = f"{url}={tmp_path / 'context.jsonld'}"
    assert run_cli("diff", "/dev/null", document, "--context", option).code == 0


@pytest.mark.parametrize("name", ["a.ttl.zst", "a.ttl.zip", "a.zip"])
@pytest.mark.parametrize("is_snapshot", [False, True])
def test_compressed_document_is_read_once_complete(name, is_snapshot, tmp_path, log, store):
    path, text = tmp_path / name, f"{S} {P} {S} ."
    write_zip(path, {"data/": "", "data/a.ttl": text, "__MACOSX/data/._a.ttl": "metadata"})
    content = zstd.compress(text.encode()) if name.endswith(".zst") else path.read_bytes()
    arguments = ["sync", *([log, "--snapshot"] if is_snapshot else []), path, "--to", store]
    path.write_bytes(content[:-5])
    assert run_cli(*arguments).code == 75
    path.write_bytes(content)
    assert run_cli(*arguments).code == 0
    assert read_quads(store) == {(S, P, S, "")}


def test_zip_of_several_files_is_refused_by_name(tmp_path):
    path = write_zip(tmp_path / "a.zip", {"a.ttl": "", "b.ttl": ""})
    result = run_cli("diff", "/dev/null", path)
    assert result.code == 65 and "a.ttl, b.ttl" in result.err


def test_converted_dumps_with_a_common_prefix_share_no_node(tmp_path, log, store):
    prefix = "".join(f'{S} {P} "{number:01000}" .\n' for number in range(200))
    outputs = []
    for name in "ab":
        (dump := tmp_path / f"{name}.ttl").write_text(f'{prefix}[] {P} "{name}" .')
        outputs.append(run_cli("convert", dump, "--format", "nquads").out)
    nodes = {word for output in outputs for word in output.split() if "genid" in word}
    assert len(nodes) == 2
    database = pyoxigraph.Store(store)
    database.load(outputs[1], pyoxigraph.RdfFormat.N_QUADS)
    del database
    (log / "patch-1").write_text(build_patch("[A S P 1]"))
    assert run_cli("sync", log, "--to", store, "--start-at", "patch-1").code == 0
    assert run_cli("verify", log, "--to", store, "--snapshot", dump).code == 0


def test_xml_literal_does_not_change_a_released_skolem_iri(tmp_path):
    content = format_xml('<u:p rdf:parseType="Literal"><b/></u:p><u:p u:q="1"/>')
    (path := tmp_path / "a.rdf").write_bytes(content)
    rows, _ = read_document(run_cli("convert", path, "--format", "nquads").out.encode(), "a.nq")
    assert rows[0][3].startswith('"<b></b>"')
    assert rows[1][1] == "<urn:syncd:genid:anon~1~f867d2fc2d2e1a42>"
