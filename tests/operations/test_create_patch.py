"""`diff_datasets` compares files and rdflib graphs."""

import io

import pytest
from rdflib import Dataset, Graph, URIRef
from rdflib.compare import isomorphic
from rdflib.graph import ReadOnlyGraphAggregate

import syncd
from tests.support import build_patch, run_cli

S, P, G = map(URIRef, ("urn:s", "urn:p", "urn:g"))


@pytest.mark.filterwarnings("ignore::DeprecationWarning:rdflib")
def test_graph_dataset_and_file_with_equal_content_have_no_difference(tmp_path):
    (path := tmp_path / "data.ttl").write_text("<urn:s> <urn:p> 1, 2 .")
    graph, dataset = Graph().parse(path), Dataset()
    for triple in graph:
        dataset.add(triple)
    for old in (graph, dataset):
        assert syncd.diff_datasets(old, path, syncd.RDFChangesBase()) == syncd.DiffResult(0, 0, 2)
    dataset.add((S, P, S, G))
    output = io.StringIO()
    syncd.diff_datasets(path, dataset, syncd.RDFChangesWriterText(output))
    assert output.getvalue().endswith("TX .\nA <urn:s> <urn:p> <urn:s> <urn:g> .\nTC .\n")


def parse_graph(objects):
    return Graph().parse(data=f"<urn:s> <urn:p> {objects} .")


def test_patch_applies_to_a_graph_with_blank_nodes_and_to_its_replica(tmp_path):
    path = tmp_path / "state.ttl"
    path.write_text("<urn:s> <urn:p> [<urn:q> 2], [<urn:q> 4] .")
    states = [parse_graph("[<urn:q> 1], [<urn:q> 2]"), parse_graph("[<urn:q> 2], [<urn:q> 3]")]
    replica, previous = Graph(), Graph()
    for state in (*states, path, parse_graph("[<urn:q> 5]")):
        syncd.diff_datasets(previous, state, syncd.RDFChangesApplyGraph(replica))
        assert isomorphic(replica, Graph().parse(path) if state is path else state)
        previous = state
    syncd.diff_datasets(states[0], path, syncd.RDFChangesApplyGraph(states[0]))
    assert isomorphic(states[0], Graph().parse(path))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_every_kind_of_graph_contributes_its_quads():
    graph, dataset = parse_graph("1, 2"), Dataset(default_union=True)
    dataset.addN((*triple, dataset) for triple in graph)
    sink = syncd.RDFChangesBase()
    assert syncd.diff_datasets(graph, ReadOnlyGraphAggregate([graph]), sink).unchanged == 2
    assert syncd.diff_datasets(Graph(), dataset, sink).added == 2
    with pytest.raises(syncd.UsageError, match="not bytes"):
        syncd.diff_datasets(graph, b"", sink)


def test_error_of_the_sink_aborts_the_transaction_and_is_raised():
    class FailingSink(syncd.RDFChangesWrapper):
        def add(self, g, s, p, o):
            raise KeyError(o)

    graph = parse_graph("1")
    with pytest.raises(KeyError):
        syncd.diff_datasets(graph, parse_graph("2"), FailingSink(syncd.RDFChangesApplyGraph(graph)))
    assert isomorphic(graph, parse_graph("1"))


def test_append_to_a_log_with_a_gap_prints_no_pipeline_remedy(log, tmp_path):
    for number in (1, 3):
        (log / f"patch-{number}").write_text(build_patch(f"[A S P {number}]"))
    (path := tmp_path / "data.ttl").write_text("<urn:s> <urn:p> 1 .")
    result = run_cli("diff", "--append", log, path)
    assert "[file-gap]" in result.err and "--to TARGET" not in result.err
