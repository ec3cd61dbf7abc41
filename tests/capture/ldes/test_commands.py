"""A feed as the source of the commands and of `Replicator`."""

import shutil
import threading

import pytest

import syncd
from tests.servers.ldes_feed import VERSIONED_VIEW, format_links, format_version
from tests.support import read_quads, run_cli, run_remedy, wait_until


def publish_versions(feed, *versions, context=""):
    feed.set_page("/feed", VERSIONED_VIEW + context + format_links("page"))
    feed.set_page("/page", "".join(versions))


def read_subjects(target):
    return sorted(quad[0][10:-1] for quad in read_quads(target))


def test_feed_is_detected_replicated_and_verified(feed, oxigraph, state_home):
    arguments = feed.url, "--to", oxigraph.url
    versions = [format_version("a", 1, ":a :p [ :q 1 ]"), format_version("b", 2, ":b :p 1")]
    publish_versions(feed, *versions)
    for command in ("check", "sync", "status", "verify"):
        result = run_cli(command, *arguments)
        assert result.code == 0, result.err
    assert len(read_quads(oxigraph.url)) == 3
    feed.pop_requests()
    assert run_cli("sync", *arguments).code == 0
    assert feed.pop_requests() == [("/feed", 304), ("/page", 304)]
    [cache_directory] = state_home.glob("*/relay/.cache")
    shutil.rmtree(cache_directory)
    publish_versions(feed, *versions, format_version("a", 3))
    assert run_cli("sync", *arguments).code == 0
    assert read_subjects(oxigraph.url) == ["b"]
    assert run_cli("verify", *arguments).code == 0


@pytest.mark.parametrize("options", [(), ("--graph-per-entity",)])
def test_remedy_for_an_expired_delete_removes_the_entity(feed, store, options):
    arguments = "sync", feed.url, "--to", store, *options
    kept = format_version("b", 2, ":b :p [] ")
    publish_versions(feed, format_version("a", 1, ":a :p 1"), kept)
    assert run_cli(*arguments).code == 0
    policy = '<> ldes:retentionPolicy [ ldes:versionDeleteDuration "PT0S"^^xsd:duration ] . '
    publish_versions(feed, kept, context=policy)
    result = run_cli(*arguments)
    assert (result.code, "[ldes-retention-exceeded]" in result.err) == (65, True)
    assert run_remedy(result, "sync").code == 0
    assert read_subjects(store) == ["b"]
    publish_versions(feed, kept, format_version("b", 3))
    assert (run_cli(*arguments).code, read_subjects(store)) == (0, [])


def test_remedy_for_a_changed_mode_replaces_the_data(feed, store):
    publish_versions(feed, format_version("a", 1, ":a :p 1"))
    assert run_cli("sync", feed.url, "--to", store, "--mode", "members").code == 0
    result = run_cli("sync", feed.url, "--to", store, "--mode", "state")
    assert (result.code, "[ldes-settings-changed]" in result.err) == (78, True)
    assert run_remedy(result, "sync").code == 0
    assert [(quad[0], quad[3]) for quad in read_quads(store)] == [("<http://e/a>", "")]


def test_replicator_follows_at_the_polling_interval(feed, oxigraph):
    context = ":stream ldes:pollingInterval 0.05 . "
    publish_versions(feed, format_version("a", 1, ":a :p 1"), context=context)
    stop_event = threading.Event()
    with syncd.Replicator(feed.url, oxigraph.url) as replicator:
        thread = threading.Thread(target=replicator.follow, args=(stop_event,))
        thread.start()
        try:
            wait_until(lambda: read_subjects(oxigraph.url) == ["a"])
            publish_versions(feed, format_version("a", 2, ":b :p 1"), context=context)
            wait_until(lambda: read_subjects(oxigraph.url) == ["b"])
        finally:
            stop_event.set()
            thread.join()


def test_ldes_setting_is_not_ignored_for_another_source(log, store):
    result = run_cli("sync", log, "--to", store, "--graph-per-entity")
    assert (result.code, "[invalid-setting]" in result.err) == (78, True)
