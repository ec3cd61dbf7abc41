"""Member extraction, versions, deletes and transactions."""

from itertools import permutations

import pytest

from syncd.capture.base import BOOKKEEPING_GRAPH
from syncd.capture.ldes import index
from syncd.capture.ldes.ordering import parse_sort_key
from syncd.terms import XSD
from tests.servers.ldes_feed import VERSIONED_VIEW, VIEW, build_page, format_links, format_version

TRANSACTIONAL_VIEW = (
    VERSIONED_VIEW + ":stream ldes:transactionPath :tx ; ldes:transactionFinalizedPath :last . "
)


def format_activity(kind, entity, hour, payload=""):
    return (
        f":stream tree:member <#{hour}> . <#{hour}> a as:{kind} ; as:object :{entity} ; "
        f'as:published "2026-01-01T{hour}:00:00Z"^^xsd:dateTime . <#{hour}> {{ {payload} }} '
    )


def test_member_has_its_triples_its_graph_and_blank_nodes(feed, consumer):
    feed.set_page(
        "/feed",
        VIEW + ":stream tree:member :a . :other tree:member :x . :x :p 0 . :a :p _:b, :x . "
        "_:b :p _:b . :a { :s :p 1 } _:b { :s :p 2 } :x { :s :p 3 }",
    )
    quads = consumer.sync()
    node = quads[0].split()[0]
    assert node.startswith("<_:")
    expected = [f"{node} p {node}", f"{node} s p 2", f"a p {node}", "a p x", "a s p 1"]
    assert quads == expected


def test_equal_blank_node_labels_on_two_pages_are_distinct(feed, consumer):
    feed.set_page("/feed", VIEW + format_links("b") + ":stream tree:member :a . :a :p _:x .")
    feed.set_page("/b", ":stream tree:member :b . :b :p _:x .")
    assert len({quad.split()[2] for quad in consumer.sync()}) == 2


def test_version_without_graph_is_stored_under_its_entity(feed, consumer):
    feed.set_page("/feed", VERSIONED_VIEW + ":stream tree:member :v . :v :of :a ; :n 1 ; :p 5 .")
    assert consumer.sync() == ["a n 1", "a p 5"]


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_stream_order_decides_and_not_arrival(feed, consumer, order):
    versions = [
        format_version("a", 9, ":a :p 9") + format_version("b", 1, ":b :p 1"),
        format_version("a", 10, ":a :p 10") + format_version("b", 2, ":b :p 2"),
        format_version("a", 2) + format_version("b", 3),
    ]
    for count in (1, 2, 3):
        feed.set_page("/feed", VERSIONED_VIEW + "".join(versions[n] for n in order[:count]))
        quads = consumer.sync()
    assert quads == ["a p 10"]


def test_version_timestamp_takes_precedence_over_sequence(feed, consumer):
    feed.set_page(
        "/feed",
        VERSIONED_VIEW
        + ":stream ldes:versionTimestampPath ( :meta [ sh:alternativePath ( :x :at ) ] ) . "
        + format_version("a", 1, ":a :p 1", ':meta [ :at "2026-01-01T09:00:00Z" ]')
        + format_version("a", 2, ":a :p 2", ':meta [ :at "2026-01-01T10:00:00+02:00" ]'),
    )
    assert consumer.sync() == ["a p 1"]


@pytest.mark.parametrize(
    ("earlier", "later", "datatype"),
    [
        ("2026-01-01T00:00:00.000000001Z", "2026-01-01T00:00:00.000000002Z", "dateTime"),
        ("2026-01-01T23:59:59", "2026-01-01T24:00:00Z", "dateTime"),
        ("2026-01-02T01:00:00+05:30", "2026-01-01T20:00:00Z", "dateTime"),
        ("2026-01-01", "2026-01-02Z", "date"),
        ("9007199254740992", "9007199254740993", "long"),
        ("9.5", "1e1", "double"),
    ],
)
def test_order_values_compare_by_value(earlier, later, datatype):
    keys = [parse_sort_key(f'"{text}"^^<{XSD}{datatype}>', False) for text in (earlier, later)]
    assert keys[0] < keys[1]


@pytest.mark.parametrize("order", list(permutations("abc")))
def test_shared_triple_stays_until_all_entities_drop_it(feed, consumer, order):
    text = VERSIONED_VIEW + "".join(format_version(entity, 1, ":a :p 1") for entity in "abc")
    for entity in order:
        feed.set_page("/feed", text)
        assert consumer.sync() == ["a p 1"]
        text += format_version(entity, 2)
    feed.set_page("/feed", text)
    assert consumer.sync() == []


def test_update_writes_only_the_difference(feed, consumer):
    text = VERSIONED_VIEW + format_version("a", 1, ":a :p 1 ; :q [ :r 1 ]")
    feed.set_page("/feed", text)
    consumer.sync()
    feed.set_page("/feed", text + format_version("a", 2, ":a :p 2 ; :q [ :r 1 ]"))
    consumer.sync()
    assert [(row[0], row[3][1]) for row in consumer.patches[-1]] == [("D", "1"), ("A", "2")]


def test_graph_per_entity(feed, consumer):
    text = VERSIONED_VIEW + format_version("a", 1, ":s :p 1") + format_version("b", 2, ":s :p 1")
    feed.set_page("/feed", text)
    assert consumer.sync(graph_per_entity=True) == ["a s p 1", "b s p 1"]
    feed.set_page("/feed", text + format_version("a", 3))
    assert consumer.sync(graph_per_entity=True) == ["b s p 1"]


def test_members_mode_keeps_each_version_as_published(feed, consumer, expect_error):
    feed.set_page("/feed", VERSIONED_VIEW + format_version("a", 1, ":a :p 1"))
    assert consumer.sync(mode="members") == ["a-1 a p 1", "a-1 n 1", "a-1 of a"]
    expect_error("ldes-settings-changed", mode="state")
    expect_error("ldes-settings-changed", graph_per_entity=True)


@pytest.mark.parametrize("path", ["as:published", '"as:published"', "( as:published )"])
def test_dcat_ap_feed_needs_no_declared_versions(feed, consumer, path):
    feed.set_page(
        "/feed",
        f"{VIEW} :stream ldes:timestampPath {path} . "
        + format_activity("Update", "a", 12, ":a :p 2")
        + format_activity("Create", "a", 10, ":a :p 1")
        + format_activity("Delete", "b", 13)
        + format_activity("Create", "b", 11, ":b :p 1"),
    )
    assert consumer.sync() == ["a p 2"]


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (":stream tree:member :a .", "ldes-member-unsupported"),
        (
            ":stream ldes:timestampPath as:published . " + format_activity("Create", "a", 10),
            "ldes-member-unsupported",
        ),
        (VERSIONED_VIEW + ":stream tree:member :v . :v :of :a .", "ldes-member-invalid"),
        (VERSIONED_VIEW + ":stream tree:member :v . :v :of :a, :b ; :n 1 .", "ldes-member-invalid"),
        (":stream tree:member [ :p 1 ] .", "ldes-member-invalid"),
        (
            f":stream tree:member {BOOKKEEPING_GRAPH} . {BOOKKEEPING_GRAPH} {{ :a :p 1 }}",
            "ldes-member-invalid",
        ),
        (":stream ldes:timestampPath _:p . _:p sh:inversePath _:p .", "ldes-context-invalid"),
    ],
)
def test_unusable_member_or_context_halts(feed, consumer, expect_error, text, code):
    feed.set_page("/feed", VIEW + text)
    for _ in range(2):
        expect_error(code)
    assert consumer.list_quads() == []


def test_members_mode_is_the_remedy_for_link_only_activities(feed, consumer, expect_error):
    context = ":stream ldes:timestampPath as:published . "
    feed.set_page("/feed", VIEW + context + format_activity("Create", "a", 10))
    [remedy] = expect_error("ldes-member-unsupported").remedies
    assert len(consumer.sync(mode=remedy.value)) == 3


def test_state_mode_requires_ordered_versions(feed, expect_error):
    feed.set_page("/feed", VIEW)
    expect_error("ldes-not-versioned", mode="state")


def test_changed_order_path_halts(feed, consumer, expect_error):
    feed.set_page("/feed", VERSIONED_VIEW + format_version("a", 1))
    consumer.sync()
    feed.set_page("/feed", VERSIONED_VIEW.replace(":n", ":m"))
    expect_error("ldes-context-changed")


def test_transaction_is_applied_whole_in_one_patch(feed, consumer, monkeypatch):
    monkeypatch.setattr(index, "PATCH_ROW_COUNT", 1)
    feed.set_page("/feed", TRANSACTIONAL_VIEW + format_links("new", "old"))
    feed.set_page("/old", format_version("a", 1, ":a :p 1", ":tx 7"), immutable=True)
    feed.set_page("/new", "")
    assert consumer.sync() == []
    feed.set_page("/new", format_version("b", 2, ":b :p 2", ":tx 7 ; :last true"))
    assert consumer.sync() == ["a p 1", "b p 2"]
    assert [len(rows) for rows in consumer.patches if rows] == [2]


def test_transaction_includes_member_added_during_the_traversal(feed, consumer):
    feed.set_page("/feed", TRANSACTIONAL_VIEW + format_links("first", "second"))
    feed.responses["/first"] = [
        build_page(""),
        build_page(format_version("a", 1, ":a :p 1", ":tx 7")),
    ]
    feed.set_page("/second", format_version("b", 2, ":b :p 2", ":tx 7 ; :last true"))
    assert consumer.sync() == ["a p 1", "b p 2"]
