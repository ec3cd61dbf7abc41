"""Public files under $SYNCD_CORPUS: other projects' patches, and the W3C N-Quads suites."""

import os
import re
from pathlib import Path

import pyoxigraph
import pytest
from rdflib import RDF, Graph, Namespace

from syncd.formats.patch_text.reader import read_text
from syncd.formats.rdf.nquads_writer import format_nquads_line
from tests.support import read_quads, run_cli

pytestmark = pytest.mark.corpus

MF = Namespace("http://www.w3.org/2001/sw/DataAccess/tests/test-manifest#")

# Exit code, and how many quads the file leaves in an empty store.
PATCHES = {
    "delta/cmds-data.rdfp": (0, 1),
    "delta/data.rdfp": (0, 1),
    "delta/patch-empty.rdfp": (0, 0),
    "delta/patch-graph.rdfp": (0, 1),
    "delta/patch.rdfp": (0, 2),
    "delta/patch1.rdfp": (0, 1),
    "delta/patch2.rdfp": (0, 1),
    "delta/patch3.rdfp": (0, 1),
    "delta/patch_bad_1.rdfp": (0, 1),
    "delta/patch_bad_2.rdfp": (0, 1),
    "delta/patch_bad_3.rdfp": (0, 1),
    "jelly/quads-all-features-rdf11.rdfp": (0, 7),
    "jelly/rdf-star.rdfp": (65, 0),  # Oxigraph cannot store a triple term as a subject.
    "jena/syntax-1.rdfp": (0, 0),
    "marmotta-2013/illustrative.rdfp": (65, 0),
    "marmotta-2013/rdf-patch.rdfp": (65, 0),
    "rdflib/add_and_delete_bnode_triples.rdp": (0, 2),
    "rdflib/add_and_delete_labeled_bnode_quads.rdp": (0, 2),
    "rdflib/add_and_delete_prefix.rdp": (0, 1),
    "rdflib/add_and_delete_triples.rdp": (0, 0),
    "rdflib/add_bnode_graph.rdp": (0, 1),
    "rdflib/add_bnode_quad.rdp": (0, 1),
    "rdflib/add_bnode_triple.rdp": (0, 1),
    "rdflib/add_bnode_uri.rdp": (0, 1),
    "rdflib/add_delete_bnode.rdp": (0, 0),
    "rdflib/add_prefix.rdp": (0, 0),
    "rdflib/add_triple_and_quad.rdp": (0, 2),
    "rdflib/delete_bnode_graph.rdp": (0, 0),
    "rdflib/delete_bnode_quad.rdp": (0, 0),
    "rdflib/delete_bnode_triple.rdp": (0, 0),
    "rdflib/delete_bnode_uri.rdp": (0, 0),
    "telicent-kafka/malformed.rdfp": (65, 0),
    "telicent-kafka/patch1.rdfp": (0, 4),
}

# What N-Quads forbids and RDF Patch allows.
WAIVED = {
    r"nt-syntax-bad-num-0[123]|nt-syntax-bad-string-0[234]": "bare numbers and single quotes",
    r"nt-syntax-bad-string-05": "long strings",
    r"nquads12-bad-reified-syntax-[123]|nquads12-bad-syntax-09": "older Jena writes << s p o >>",
    r"nquads12-bad-syntax-10": "Jena allows a triple term as a subject",
}


@pytest.fixture(scope="module")
def corpus():
    assert "SYNCD_CORPUS" in os.environ, "set SYNCD_CORPUS: see docs/development.md"
    return Path(os.environ["SYNCD_CORPUS"]).absolute()


def test_every_patch_is_listed(corpus):
    root = corpus / "patches"
    assert {str(path.relative_to(root)) for path in root.glob("*/*")} == PATCHES.keys()


@pytest.mark.parametrize("name", PATCHES)
def test_patch_gives_expected_exit_code_and_quad_count(corpus, store, name):
    result = run_cli("sync", corpus / "patches" / name, "--to", store, "--start-at", "start")
    assert (result.code, len(read_quads(store))) == PATCHES[name], result.err
    assert ("2013 draft" in result.err) == name.startswith("marmotta")


def test_patch_chain_is_applied(corpus, store):
    assert run_cli("sync", corpus / "patches/delta/patch[123].rdfp", "--to", store).code == 0
    assert len(read_quads(store)) == 2


@pytest.mark.parametrize("kind", ["graph", "quad", "triple", "uri"])
def test_a_later_file_deletes_a_blank_node(corpus, store, kind):
    pattern = corpus / f"patches/rdflib/*[de]_bnode_{kind}.rdp"
    assert run_cli("sync", pattern, "--to", store, "--json").json["transactions"] == 2
    assert not read_quads(store)


def test_triple_terms_as_subjects_are_read(corpus):
    events = list(read_text([(corpus / "patches/jelly/rdf-star.rdfp").read_bytes()]))
    assert sum(len(rows) for kind, rows, *_ in events if kind == "ROWS") == 13
    assert {kind for kind, *_ in events} == {"TX", "ROWS", "TC", "TA"}


def list_w3c_cases(corpus):
    for manifest in corpus.glob("w3c/**/manifest.ttl"):
        graph = Graph().parse(manifest)
        for case, action in graph.subject_objects(MF.action):
            result = graph.value(case, MF.result)
            files = [
                manifest.with_name(file_name.rpartition("/")[2])
                for file_name in (action, result)
                if file_name
            ]
            yield "Negative" in graph.value(case, RDF.type), files


def read_as_patch(path):
    """Return the rows of `path`, or None if any is invalid."""
    text = re.sub(rb"(?m)^(?![ \t]*(?:#|\r?$))", b"A ", path.read_bytes())
    events = list(read_text([text]))
    if all(kind == "ROWS" for kind, *_ in events):
        return [row for _, rows, *_ in events for row in rows]
    return None


def test_parser_passes_w3c_suites(corpus):
    cases = list(list_w3c_cases(corpus))
    assert len(cases) > 150
    failed_names = []
    for negative, (path, *canonical) in cases:
        rows = read_as_patch(path)
        waived = any(re.fullmatch(pattern, path.stem) for pattern in WAIVED)
        if negative or rows is None:
            has_passed = negative and (rows is not None) == waived
        else:
            written = "".join(format_nquads_line(*row[1:]) for row in rows).encode()
            syntax = pyoxigraph.RdfFormat.N_QUADS
            expected_quads = list(pyoxigraph.parse(path=path, format=syntax))
            has_passed = list(pyoxigraph.parse(written, syntax)) == expected_quads
            has_passed = has_passed and all(
                file_name.read_bytes() == written for file_name in canonical
            )
        if not has_passed:
            failed_names.append(path.name)
    assert failed_names == []
