"""The `transformers` list: LDIO's block, and custom transformers."""

import sys

import pytest

from tests.support import build_patch, read_integer_objects, read_quads, run_cli
from tests.transforms.helpers import TYPE, TYPED, Project

LDIO = """
      - name: Ldio:VersionObjectCreator
        config:
          member-type: http://example.org/Something
          delimiter: "#"
          date-observed-property: <http://example.org/created>/<http://www.w3.org/2006/time#inXSDDateTimeStamp>
          generatedAt-property: https://example.org/at
          versionOf-property: dcterms:isPartOf
"""
WRAPPERS = """
from syncd import RDFChangesWrapper

class AtMost(RDFChangesWrapper):
    def __init__(self, other, upper_limit, secret=""):
        super().__init__(other)
        self.limit = int(upper_limit)

    def add(self, g, s, p, o):
        if not isinstance(o.toPython(), int) or o.toPython() <= self.limit:
            super().add(g, s, p, o)
"""


@pytest.fixture
def run_sync(tmp_path, log, monkeypatch):
    (tmp_path / "wrappers.py").write_text(WRAPPERS)
    (tmp_path / "broken.py").write_text("1 / 0")
    monkeypatch.syspath_prepend(tmp_path)

    def run(transformers):
        text = "pipelines:\n  - source: log\n    target: store\n    transformers:"
        (tmp_path / "syncd.yaml").write_text(text + transformers)
        return run_cli("sync", "--config", tmp_path / "syncd.yaml")

    yield run
    sys.modules.pop("wrappers", None)


def test_ldio_block_is_accepted_unchanged(run_sync, log, store):
    member, timestamp = "<http://example.org/member>", "2024-01-01T13:00:00+01:00"
    rows = [
        f"A {member} {TYPE} <http://example.org/Something>",
        f"A {member} <http://example.org/created> _:t",
        f'A _:t <http://www.w3.org/2006/time#inXSDDateTimeStamp> "{timestamp}"'
        "^^<http://www.w3.org/2001/XMLSchema#DateTime>",
    ]
    (log / "patch-1").write_text(build_patch(f"[{' / '.join(rows)}]"))
    assert run_sync(LDIO).code == 0
    version = f"<http://example.org/member#{timestamp}>"
    time = f'"{timestamp}"^^<http://www.w3.org/2001/XMLSchema#dateTime>'
    assert (version, "<https://example.org/at>", time, "") in read_quads(store)
    assert (version, "<http://purl.org/dc/terms/isPartOf>", member, "") in read_quads(store)
    equivalent_block = LDIO.replace("dcterms:", "http://purl.org/dc/terms/").replace(
        "-type", "Type"
    )
    assert "nothing new" in run_sync(equivalent_block).out
    assert "[settings-changed]" in run_sync(LDIO.replace('"#"', "/")).err


@pytest.mark.parametrize(
    ("transformers", "message"),
    [
        (LDIO.replace('"#"', "#"), "delimiter has no value. In YAML a bare # begins a comment"),
        (LDIO.replace("http://example.org/Something", "ex:Thing"), "the prefix ex: is not known"),
        (LDIO.replace("http://example.org/Something", "[]"), "member-type"),
        (LDIO.replace("http://example.org/Something", ""), "member-type is required"),
        (LDIO.replace("delimiter", "delimeter"), "config.delimeter is not a known setting"),
        (LDIO.replace(">/<", "> <"), "date-observed-property cannot be read"),
        (LDIO + "          version-graph: urn:syncd:state", "must differ from state-graph"),
        (LDIO + LDIO, "accepts only one Ldio:VersionObjectCreator"),
        (" [name: Ldio:SparqlConstructTransformer]", "is not supported"),
        (" [name: nowhere:Thing]", "cannot load the transformer nowhere:Thing"),
        (" [name: broken:Thing]", "raised ZeroDivisionError"),
        (" [name: json:loads]", "is not an RDFChanges class"),
        (" [name: wrappers:AtMost]", "missing a required argument: 'upper_limit'"),
    ],
    ids=range(13),
)
def test_invalid_transformer_block_raises_config_error(run_sync, store, transformers, message):
    result = run_sync(transformers)
    assert result.code == 78 and message in result.err
    assert not store.exists()


def test_exception_in_custom_constructor_raises_config_error(run_sync, log):
    (log / "patch-1").write_text(build_patch("[A S P 1]"))
    result = run_sync(" [{name: wrappers:AtMost, config: {upper-limit: many}}]")
    assert result.code == 78 and "[transformer-config-invalid]" in result.err


def test_custom_transformer_receives_every_row_and_its_config_is_hashed(run_sync, log, store):
    (log / "patch-1").write_text(build_patch("[A S P 1 / A S P 5 / A S P 2]"))
    block = " [{name: wrappers:AtMost, config: {upper-limit: 2, secret: swordfish}}]"
    assert run_sync(block).code == 0
    assert read_integer_objects(store) == [1, 2]
    state = run_cli("query", store, "SELECT ?o { GRAPH ?g { ?s ?p ?o } }").out
    assert "wrappers:AtMost" in state and "swordfish" not in state
    assert "[settings-changed]" in run_sync(block.replace("2", "3")).err


@pytest.mark.parametrize(("is_first", "versions"), [(True, 1), (False, 2)])
def test_transformers_run_in_list_order(run_sync, tmp_path, is_first, versions):
    blocks = [
        {"name": "wrappers:AtMost", "config": {"upper-limit": 2}},
        {"name": "Ldio:VersionObjectCreator", "config": {"member-type": "urn:T"}},
    ]
    project = Project(tmp_path, settings={"transformers": blocks if is_first else blocks[::-1]})
    project.sync(f"[A S {TYPED} / A S P 1]", "[A S P 5]")
    assert len(project.list_versions()) == versions
