import pytest

from syncd import __version__
from tests.support import build_patch, run_cli

ALL = "SELECT ?s ?p ?o ?g { GRAPH ?g { ?s ?p ?o } FILTER(?g = <urn:g>) }"


@pytest.fixture
def filled_store(store):
    run_cli("sync", "-", "--to", store, stdin=build_patch('[A S P "é\\n\\u001B[2J"@fr G]').encode())
    return store


def test_query_supports_every_output_format(filled_store):
    def query(output):
        return run_cli("query", filled_store, ALL, "--format", output)

    assert query("table").out.splitlines()[2].split() == [
        *("urn:s", "urn:p", "é\\n\\x1b[2J", "@fr", "urn:g")
    ]
    assert query("csv").out == 's,p,o,g\r\nurn:s,urn:p,"é\n\x1b[2J",urn:g\r\n'
    assert query("json").json["results"]["bindings"][0]["o"]["xml:lang"] == "fr"
    assert query("nquads").out == '<urn:s> <urn:p> "é\\n\\u001B[2J"@fr <urn:g> .\n'


def test_ask_and_construct(filled_store):
    assert run_cli("query", filled_store, "ASK { ?s ?p ?o }", "--format", "table").out == "false\n"
    construct = "CONSTRUCT { ?s ?p ?g } { GRAPH ?g { ?s ?p ?o } }"
    assert run_cli("query", filled_store, construct).out == "<urn:s> <urn:p> <urn:g> .\n"


@pytest.mark.parametrize(
    "prologue",
    [
        "",
        "DEFINE sql:log-enable 3 ",
        "PREFIX a: <urn:select> #ASK\n",
        "# c\r",
        "PREFIX # <x>\n a: <urn:a> ",
        'DEFINE a:b "c d" ',
    ],
)
@pytest.mark.parametrize("update", ["drop all", "WITH <urn:tasks> DELETE {} WHERE {}"])
def test_update_is_refused_without_a_request(store, prologue, update):
    assert "[query-is-update]" in run_cli("query", store, prologue + update).err


def test_keywords_in_literals_do_not_determine_the_query_type(filled_store):
    text = 'PREFIX a: <urn:a> SELECT ?o { BIND("b: <x> delete" AS ?o) }'
    assert run_cli("query", filled_store, text).out == "o\r\nb: <x> delete\r\n"


def test_invalid_query_or_update_is_refused(filled_store):
    for text in ("SELEKT", "DROP ALL"):
        result = run_cli("query", filled_store, text)
        assert result.code == 65 and "refused the query" in result.err
        assert "- < FILE" in result.err


def test_a_query_must_be_utf8(filled_store):
    assert run_cli("query", filled_store, "-", stdin="\ufeffASK\r\n{}".encode()).out == "true\n"
    utf16 = run_cli("query", filled_store, "-", stdin="ASK {}".encode("utf-16"))
    for result in (utf16, run_cli("query", filled_store, 'ASK { ?s ?p "\udce9" }')):
        assert result.code == 2 and "not UTF-8" in result.err


def test_version_and_help():
    assert run_cli("--version").out == f"syncd {__version__}\n"
    listed = run_cli("--help").out.partition("Commands:")[2].strip().splitlines()
    assert {"sync", "run", "query", "history"} <= {line.split()[0] for line in listed}
    for line in listed:
        assert "Example" in run_cli(line.split()[0], "--help").out
