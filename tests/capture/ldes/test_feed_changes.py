"""Feeds whose root, view or name changes, and pages that name themselves inconsistently."""

import time

import pytest

from tests.servers.ldes_feed import (
    VERSIONED_VIEW,
    Response,
    build_page,
    format_links,
    format_version,
)
from tests.support import read_quads, run_cli

VERSION_A, VERSION_B = format_version("a", 1, ":a :p 1"), format_version("b", 2, ":b :p 2")
BOTH_QUADS = ["a p 1", "b p 2"]
GONE = Response(410, {})


def format_overview(view, context=""):
    return f"<> ldes:versionOfPath :of ; ldes:sequencePath :n ; tree:view <{view}> . {context}"


def rename_stream(text, stream="<feed>"):
    return text.replace(":stream", stream)


def test_empty_body_is_not_an_empty_page(feed, consumer, expect_error):
    feed.set_page("/feed", VERSIONED_VIEW + VERSION_A + format_links("b"))
    headers = {"Content-Type": "text/turtle", "Cache-Control": "immutable"}
    feed.responses["/b"] = Response(200, headers)
    expect_error("ldes-page-invalid")
    feed.set_page("/b", VERSION_B)
    assert consumer.sync() == BOTH_QUADS


def test_view_with_a_fragment_keeps_its_links(feed, consumer):
    feed.set_page("/feed", format_overview("#v", "<#v> tree:relation [ tree:node <a> ] ."))
    feed.set_page("/a", rename_stream(VERSION_A))
    assert consumer.sync() == consumer.sync() == ["a p 1"]


@pytest.mark.parametrize(
    ("controls", "expected"),
    [
        ("<a?size=9> tree:relation [ tree:node <b> ] .", BOTH_QUADS),
        ("<> a tree:Node . <other> tree:relation [ tree:node <b> ] .", ["a p 1"]),
    ],
)
def test_links_of_a_page_with_another_name(feed, consumer, controls, expected):
    feed.set_page("/feed", VERSIONED_VIEW + format_links("a"))
    feed.set_page("/a", VERSION_A + controls)
    feed.set_page("/b", VERSION_B)
    assert consumer.sync() == expected


def test_stream_with_another_scheme_keeps_its_members(feed, consumer):
    feed.set_page("/feed", VERSIONED_VIEW + format_links("a"))
    feed.set_page("/a", rename_stream(VERSION_A, "<https://e/stream>"))
    assert consumer.sync() == ["a p 1"]


def test_gone_root_halts_until_it_returns(feed, consumer, expect_error):
    feed.set_page("/feed", VERSIONED_VIEW + VERSION_A)
    consumer.sync()
    feed.responses["/feed"] = GONE
    expect_error("ldes-page-unavailable")
    feed.set_page("/feed", VERSIONED_VIEW + VERSION_A + VERSION_B)
    assert consumer.sync() == BOTH_QUADS


@pytest.mark.parametrize("is_old_view_gone", [False, True])
def test_overview_that_moves_its_view(feed, consumer, is_old_view_gone):
    feed.set_page("/feed", format_overview("old"))
    feed.set_page("/old", rename_stream(VERSION_A))
    consumer.sync()
    feed.set_page("/feed", format_overview("new"))
    feed.set_page("/new", rename_stream(VERSION_A + VERSION_B))
    if is_old_view_gone:
        feed.responses["/old"] = GONE
    assert consumer.sync() == BOTH_QUADS


def test_retention_on_the_overview_is_refreshed(feed, consumer, expect_error):
    policy = '<view> ldes:retentionPolicy [ ldes:fullLogDuration "{}" ] .'
    feed.set_page("/feed", format_overview("view", policy.format("P1D")))
    feed.set_page("/view", rename_stream(VERSION_A))
    assert consumer.sync() == consumer.sync() == ["a p 1"]
    assert len(consumer.patches) == 1
    feed.set_page("/feed", format_overview("view", policy.format("PT0S")))
    expect_error("ldes-retention-exceeded")


@pytest.mark.parametrize("first_members", ["", VERSION_A])
def test_root_of_another_stream_halts_after_a_member(feed, consumer, expect_error, first_members):
    feed.set_page("/feed", VERSIONED_VIEW + first_members)
    consumer.sync()
    feed.set_page("/feed", rename_stream(VERSIONED_VIEW + format_links("b"), ":new"))
    feed.set_page("/b", rename_stream(VERSION_B, ":new"))
    if first_members:
        expect_error("ldes-context-changed")
    else:
        assert consumer.sync() == ["b p 2"]


def test_undeclared_delete_activity_deletes_its_entity(feed, consumer):
    view = ":stream tree:view <> ; ldes:versionOfPath :of ; ldes:sequencePath :n . "
    feed.set_page("/feed", view + VERSION_A + format_version("a", 2).replace(":Del", "as:Del"))
    assert consumer.sync() == []


def test_overview_at_another_url_is_not_loaded_as_a_dump(feed, store):
    overview = ":stream a ldes:EventStream ; tree:view <view> . "
    feed.set_page("/feed", overview)
    assert "[ldes-view-not-found]" in run_cli("sync", feed.url, "--to", store).err
    feed.set_page("/feed", overview + ":catalog :dataset :stream .")
    assert run_cli("sync", feed.url, "--to", store).code == 0
    assert len(read_quads(store)) == 3


def format_root(policy, link):
    return f"{VERSIONED_VIEW} <> ldes:retentionPolicy [ {policy} ] . {format_links(link)}"


def test_expiry_before_the_first_run_completes_halts(feed, consumer, expect_error):
    feed.set_page("/feed", VERSIONED_VIEW + format_links("1"))
    feed.set_page("/1", VERSION_A + format_links("2"), immutable=True)
    expect_error("ldes-page-unavailable")
    feed.set_page("/feed", format_root('ldes:startingFrom "2020-01-01"', "3"))
    feed.responses["/2"] = GONE
    feed.set_page("/3", VERSION_B)
    assert "also deletes" in expect_error("ldes-retention-exceeded").hint


def test_expiry_during_a_run_halts(feed, consumer, expect_error, monkeypatch):
    old_root = build_page(VERSIONED_VIEW + format_links("1"))
    feed.responses["/feed"] = old_root
    feed.set_page("/1", VERSION_A)
    with monkeypatch.context() as context:
        context.setattr(time, "time", lambda: 0)
        consumer.sync()
    new_root = build_page(format_root('ldes:startingFrom "2020-01-01"', "2"))
    feed.responses |= {"/feed": [old_root, new_root], "/1": GONE}
    expect_error("ldes-retention-exceeded")
    expect_error("ldes-retention-exceeded")


@pytest.mark.parametrize(
    ("policy", "warning_count"),
    [
        ('ldes:fullLogDuration "P1D"', 1),
        ('ldes:startingFrom "2020-01-01"', 1),
        ('ldes:fullLogDuration "P1D" ; ldes:versionAmount 1', 0),
    ],
)
def test_new_consumer_of_a_partial_feed_is_warned(feed, consumer, caplog, policy, warning_count):
    feed.set_page("/feed", format_root(policy, "1"))
    feed.set_page("/1", VERSION_A)
    assert consumer.sync() == consumer.sync() == ["a p 1"]
    assert caplog.text.count("ldes_state_partial") == warning_count
