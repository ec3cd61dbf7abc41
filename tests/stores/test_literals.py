"""Equal values, values that a store would alter, and what tracking them costs."""

import pytest

from syncd import RDFChangesSparql, read_patch
from tests.proxy import Response
from tests.stores.literal_oracle import format_term, read_forms
from tests.support import G, P, S, build_patch, run_cli

LOSSY_FORMS = {
    "virtuoso": [
        "0.000000000000000123^decimal",
        "2024-01-01T10:00:00.123456789Z^dateTime",
        "POINT EMPTY^wktLiteral",
        "POINT(500000.1 6000000.1)^wktLiteral",
        "a &amp;{ b^XMLLiteral",
        "2024-05^gYear",
        "P1M^dayTimeDuration",
        "--02-29^gMonthDay",
        ".^decimal",
    ],
    "blazegraph": [
        "2024-01-01T10:00:00.1234Z^dateTime",
        "2024-01-02T10:00:00^dateTime",
        "2024-01-01+02:00^date",
        "-0.0^double",
        "--02-29^gMonthDay",
        "-13798000000-01-01T00:00:00Z^dateTime",
        "1f^float",
    ],
}
REPLACEMENTS = [
    ("2019-03^gYearMonth", "2019-03-01^date"),
    ("1^integer", "1^boolean"),
    ("5^integer", "5^decimal"),
    ("2024-01-01T10:00:00Z^dateTime", "2024-01-01T11:00:00+01:00^dateTime"),
]


@pytest.fixture
def embedded(create_replica):
    return create_replica("embedded")


@pytest.fixture
def virtuoso(create_replica):
    return create_replica("virtuoso")


def format_transaction(op, forms):
    rows = (f"{op} <urn:s{i}> P {format_term(form)} G" for i, form in enumerate(forms))
    return f"[{' / '.join(rows)}]"


def count_notes(replica):
    return sum("/forms/" in s for s, _, _ in read_forms(replica, "urn:syncd:state"))


def test_value_stays_until_its_last_form_is_deleted_even_if_the_log_is_trimmed(embedded):
    embedded.append("[A S P 1]").sync()
    embedded.append("[A S P 01]").append("[]").sync()
    embedded.append("[D S P 1] [D S P 1]")
    for name in ("patch-1.rdfp", "patch-2.rdfp"):
        (embedded.log / name).unlink()
    embedded.sync()
    assert embedded.read_values() == ["1"]
    (embedded.log / "patch-5.rdfp").write_text(build_patch("[D S P 01]"))
    embedded.sync()
    assert embedded.read_values() == [] and count_notes(embedded) == 0


@pytest.mark.parametrize("batch_size", [1, 10_000])
def test_literal_equality_value_lets_any_delete_remove_the_value(embedded, batch_size):
    embedded.options += ["--literal-equality", "value"]
    embedded.append("[A S P 01 / A S P 1 / A S P 2 / A S P 02] [D S P 01]")
    embedded.sync("--batch-size", batch_size)
    assert embedded.read_values() == ["2"] and count_notes(embedded) == 0
    assert embedded.run("verify").code == 0


def test_literal_equality_may_change_until_forms_have_collided(embedded):
    embedded.append("[A S P 1]").sync()
    assert embedded.run("verify", "--literal-equality", "value").code == 0
    embedded.append("[A S P 01]").sync()
    result = embedded.run("sync", "--literal-equality", "value")
    assert result.code == 78 and "literal-equality" in result.err


def test_consistent_styles_require_no_request_and_no_note(create_replica, add_proxy):
    def count_requests(format_row):
        replica, requests = add_proxy(create_replica("oxigraph")), []
        replica.proxy.intercept = lambda sent: (
            requests.append(sent) or replica.proxy.forward_request(sent)
        )
        transactions = (
            f"[{format_row('A', second + 3)} / {format_row('D', second)}]" for second in range(40)
        )
        (replica.log / "patch-1.rdfp").write_text(build_patch(" ".join(transactions)))
        assert replica.sync()["batches"] == 1 and count_notes(replica) == 0
        return len(requests)

    def format_typed_rows(op, second):
        forms = [f"{second / 10:.2f}^decimal", f"{second}^int", f"{second / 4}^double"]
        forms.append(f"2024-01-01T10:00:{second:02}.500+00:00^dateTime")
        return " / ".join(f"{op} S <urn:p{i}> {format_term(f)} G" for i, f in enumerate(forms))

    assert count_requests(format_typed_rows) == count_requests(lambda op, n: f'{op} S P "{n}" G')


def test_notes_persist_after_reset_and_are_deleted_with_their_graph(embedded):
    embedded.append("[A <urn:other> P 1 G] [A S P 01 G / A S P 01]").sync("--batch-size", 1)
    assert embedded.run("reset").code == 0
    embedded.append("[D S P 01]").sync("--batch-size", 1)
    assert {g for _, _, _, g in embedded.read_quads()} == {G} and count_notes(embedded) == 1
    assert embedded.run("reset", "--clear", G, "--yes").code == 0
    assert count_notes(embedded) == 0


@pytest.mark.parametrize("row_count", [1, 6000])
def test_snapshot_forms_are_tracked(embedded, tmp_path, row_count):
    dump = tmp_path / "dump.ttl"
    other_rows = "".join(f"<urn:s{number}> <urn:q> 0 .\n" for number in range(row_count))
    dump.write_text(f"{S} {P} 1, 01, 2, 02 .\n{other_rows}")
    embedded.options += ["--snapshot", dump, "--start-at", "start"]
    embedded.append("[D S P 01 / D S P 2] [D S P 02]").sync()
    assert set(embedded.read_values()) == {"0", "1"}


def test_forms_are_tracked_in_memory_without_a_cursor(embedded):
    log_text = build_patch("[A S P 1] [A S P 01] [D S P 1]")
    arguments = ("sync", "-", "--to", embedded.location, "--batch-size", 1)
    assert run_cli(*arguments, stdin=log_text.encode()).code == 0
    embedded.append("[A S <urn:q> 2] [A S <urn:q> 02] [D S <urn:q> 2]")
    read_patch(embedded.log / "patch-1.rdfp", RDFChangesSparql(embedded.location))
    assert embedded.read_values() == ["1", "2"] and count_notes(embedded) == 0


@pytest.mark.slow
def test_split_transaction_converges_after_a_failure_at_each_part(
    create_replica, add_proxy, retry_delays
):
    for failing_index in range(7):
        replica, parts = add_proxy(create_replica("oxigraph")), []
        for file in replica.log.iterdir():
            file.unlink()
        replica.append("[A S P 1 / A S P 2 / A S P 02]").sync()

        def intercept(request, replica=replica, parts=parts, failing_index=failing_index):
            row_count = request.body.count(b"#integer>") if request.is_update else 0
            if row_count > 1:
                return Response(413)
            parts += [request] * row_count
            response = replica.proxy.forward_request(request)
            return Response(503) if row_count and len(parts) == failing_index + 1 else response

        replica.proxy.intercept = intercept
        replica.append("[A S P 01 / D S P 1 / D S P 2 / D S P 02]").sync("--split-transactions")
        assert replica.read_values() == ["1"]
        replica.append("[D S P 01]").sync("--split-transactions")
        assert replica.read_values() == [] and count_notes(replica) == 0


def test_verify_finds_and_restores_a_value_with_a_remaining_form(embedded):
    embedded.append("[A S P 01 / A S P 1] [D S P 01]").sync()
    external_patch = build_patch("[D S P 1]").encode()
    assert run_cli("sync", "-", "--to", embedded.location, stdin=external_patch).code == 0
    assert embedded.run("verify").code == 1
    assert embedded.run("verify", "--repair").code == 0
    assert embedded.read_values() == ["1"]


@pytest.mark.interop
@pytest.mark.parametrize("batch_size", [1, 10_000])
@pytest.mark.parametrize("equality", ["term", "value"])
def test_replacement_by_an_equal_value_gives_the_new_term(virtuoso, batch_size, equality):
    virtuoso.options += ["--batch-size", batch_size, "--literal-equality", equality]
    old_forms, new_forms = zip(*REPLACEMENTS, strict=True)
    virtuoso.append(format_transaction("A", old_forms)).sync()
    deletes, adds = format_transaction("D", old_forms), format_transaction("A", new_forms)
    virtuoso.append(f"{deletes[:-1]} / {adds[1:]}").sync()
    assert {form for _, _, form in read_forms(virtuoso)} == set(new_forms)
    virtuoso.append(f"{format_transaction('D', new_forms)} {format_transaction('A', old_forms)}")
    virtuoso.sync()
    assert {form for _, _, form in read_forms(virtuoso)} == set(old_forms)
    assert len(virtuoso.read_records()) == 1 and virtuoso.run("verify").code == 0


@pytest.mark.interop
def test_verify_repairs_an_equal_value_of_another_datatype(virtuoso):
    virtuoso.append("[A S P 5 G] [D S P 5 G / A S P 5.0 G]").sync()
    for verb in ("DELETE", "INSERT"):
        virtuoso.server.update(f"{verb} DATA {{ GRAPH {G} {{ {S} {P} 5 }} }}")
    assert virtuoso.run("verify").code == 1
    assert virtuoso.run("verify", "--repair").code == 0
    assert read_forms(virtuoso) == {("urn:s", "urn:p", "5^decimal")}


@pytest.mark.interop
@pytest.mark.parametrize("kind", ["virtuoso", "blazegraph"])
def test_string_that_a_loader_stored_with_its_datatype_is_deleted(create_replica, kind):
    replica = create_replica(kind)
    triples = f"{S} {P} {format_term('old^string')}, 1"
    replica.server.update(f"INSERT DATA {{ GRAPH {G} {{ {triples} }} }}")
    replica.append('[D S P "old" G]').sync("--start-at", "start")
    assert replica.read_values() == ["1"]


@pytest.mark.interop
def test_blazegraph_never_merges_text_that_collates_equally(create_replica):
    texts = ["a\u200bb", "a\\u0001b", "ab", "e\u0301", "\u00e9", "1\u202f!", "1\u00a0!", "\\\\b"]
    transaction = "[" + " / ".join(f'A S P "{text}" G' for text in texts) + "]"
    replica = create_replica("blazegraph").append(transaction)
    result = replica.run("sync")
    assert result.code == 65 and "allow-lossy-values" in result.err
    assert replica.sync("--ignore-bad-tuples")["bad_rows"] == 4
    replica.append('[D S P "a\u200bb" G]').sync("--ignore-bad-tuples")
    expected = {f"{text}^string" for text in ("ab", "\u00e9", "1\u00a0!", "\\b")}
    assert {form for _, _, form in read_forms(replica)} == expected

    replica.to = replica.location = replica.server.create_namespace(
        "identical", strength="Identical"
    )
    assert replica.sync("--ignore-bad-tuples")["bad_rows"] == 1
    assert len(replica.read_quads()) == len(texts) - 2


@pytest.mark.interop
def test_blazegraph_rejects_the_rarer_of_two_equally_collating_texts(create_replica):
    variants = {
        "\u00f8": "o\u0338",
        "x\u0316": "x\u0317",
        "\u1780\u17cb": "\u1780\u17cd",
        "\u2122": "\u1d57\u1d50",
        "l\u00b7": "\u0140",
        "\u0e01\u0e33": "\u0e01\u0e4d\u0e32",
        "\ufedd\ufe8d": "\ufefb",
    }
    rows = [f'{S} {P} "{text}"' for pair in variants.items() for text in pair]
    replica = create_replica("blazegraph")
    replica.append(f"[{' / '.join(f'A {row} G' for row in rows)}]")
    assert replica.sync("--ignore-bad-tuples")["bad_rows"] == len(variants)
    expected = {f"{text}^string" for text in variants}
    assert {form for _, _, form in read_forms(replica)} == expected
    replica.server.update(f"INSERT DATA {{ GRAPH {G} {{ {' . '.join(rows)} }} }}")
    assert {form for _, _, form in read_forms(replica)} == expected


@pytest.mark.interop
def test_literal_that_would_overflow_or_be_coerced_is_rejected(virtuoso):
    forms = ["2147483647^unsignedInt", "4294967295^unsignedInt", f"{2**63}^positiveInteger"]
    forms += ["P1D^yearMonthDuration", "P1W^dayTimeDuration", "Infinity^double"]
    result = virtuoso.append(format_transaction("A", forms)).sync("--ignore-bad-tuples")
    assert result["bad_rows"] == 5 and virtuoso.read_values() == ["2147483647"]


@pytest.mark.interop
def test_nan_and_yearless_dates_stay_until_their_last_form_is_deleted(virtuoso):
    first_forms = ["NaN^double", "--01^gMonth", "---05^gDay", "--03-05^gMonthDay"]
    second_forms = ["NaN^float", "---01^gDay", "--01-05^gMonthDay", "0001-03-05^date"]
    for first, second in zip(first_forms, second_forms, strict=True):
        name = first.rpartition("^")[2]
        old, new = (f"S <urn:{name}> {format_term(form)} G" for form in (first, second))
        virtuoso.append(f"[A {old}] [A {new}] [D {new}]")
    virtuoso.sync("--batch-size", 1)
    assert {form for _, _, form in read_forms(virtuoso)} == set(first_forms)
    assert virtuoso.run("verify").code == 0


@pytest.mark.interop
@pytest.mark.parametrize("kind", LOSSY_FORMS)
def test_lossy_values_are_rejected_by_name_or_counted(create_replica, kind):
    forms = LOSSY_FORMS[kind]
    replica = create_replica(kind).append(format_transaction("A", forms))
    halted = replica.run("sync")
    assert halted.code == 65 and read_forms(replica) == set()
    assert forms[0].partition("^")[0] in halted.err and "allow-lossy-values" in halted.err
    assert replica.sync("--allow-lossy-values")["lossy_values"] == len(forms)
    assert sum(form not in forms for _, _, form in read_forms(replica)) == len(forms)
    assert replica.run("verify", "--allow-lossy-values").code == 0
    assert sum(g["missing"] for g in replica.run("verify", "--json").json["graphs"]) == len(forms)
    replica.append(format_transaction("D", forms)).sync("--allow-lossy-values")
    assert read_forms(replica) == set()
    result = replica.append(format_transaction("A", [*forms, "1^integer"])).sync(
        "--ignore-bad-tuples"
    )
    assert result["bad_rows"] == len(forms) and replica.read_values() == ["1"]


def test_value_is_stored_exactly_or_rejected(replica):
    forms = sorted({form for forms in LOSSY_FORMS.values() for form in forms})
    result = replica.append(format_transaction("A", forms)).sync("--ignore-bad-tuples")
    stored = {forms[int(s.removeprefix("urn:s"))]: form for s, _, form in read_forms(replica)}
    assert len(stored) + result["bad_rows"] == len(forms)
    assert result["bad_rows"] == 0 or replica.kind in LOSSY_FORMS
    normalized = {
        "-0^double": "-0.0^double",
        "-0.0e0^double": "-0.0^double",
        "2024-01-01T10:00:00.123400Z^dateTime": "2024-01-01T10:00:00.1234Z^dateTime",
    }
    assert [normalized.get(form, form) for form in stored.values()] == list(stored)


@pytest.mark.interop
def test_geometry_that_one_transaction_adds_twice_can_be_deleted(virtuoso):
    forms = ["LINESTRING(5 6,7 8.25)^wktLiteral", "LINESTRING(5 6, 7 8.25)^wktLiteral"] * 2
    virtuoso.append(format_transaction("A", forms)).sync()
    virtuoso.append(format_transaction("D", forms)).sync()
    assert read_forms(virtuoso) == set()


@pytest.mark.interop
def test_repair_replaces_a_point_in_single_precision(virtuoso):
    point = format_term("POINT(4.1 50.1)^wktLiteral")
    virtuoso.append(f"[A S P {point} G]").sync()
    virtuoso.server.update(f"CLEAR GRAPH {G}")
    virtuoso.server.update(f"INSERT DATA {{ GRAPH {G} {{ {S} {P} {point} }} }}")
    assert virtuoso.run("verify").code == 1
    assert virtuoso.run("verify", "--repair").code == 0
    assert virtuoso.read_values() == ["POINT(4.1 50.1)"]
