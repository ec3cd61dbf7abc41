"""Discovery, links, polling, retention and HTTP."""

import json
import threading
import time
from base64 import b64encode

import pyoxigraph
import pytest

from syncd.capture.ldes import fetcher, journal, traversal
from syncd.http.options import ClientCredentials, ConnectionOptions
from tests.servers.ldes_feed import VIEW, FeedServer, Response, build_page, format_links


def format_member(name):
    return f":stream tree:member :{name} . :{name} :p 1 . "


def build_redirect(location):
    return Response(302, {"Location": location})


@pytest.mark.parametrize(
    "media_type",
    [
        "application/n-quads",
        "application/n-triples",
        "application/trig",
        "text/turtle",
        "application/ld+json",
    ],
)
def test_each_syntax_is_read(feed, consumer, media_type):
    page = build_page(VIEW + format_member("a"))
    quads = pyoxigraph.parse(page.body, pyoxigraph.RdfFormat.TRIG, base_iri=feed.url)
    body = pyoxigraph.serialize(quads, format=pyoxigraph.RdfFormat.from_media_type(media_type))
    feed.responses["/feed"] = Response(200, {"Content-Type": f"{media_type};"}, body)
    assert consumer.sync() == ["a p 1"]


def test_remote_context_needs_an_allowed_origin_and_gets_no_credentials(
    feed, consumer, expect_error
):
    consumer.connection = ConnectionOptions("bearer", secret="s3cret", headers={"X-Key": "k3y"})
    consumer.url += "?apikey=qu3ry"
    with FeedServer() as other:
        tree = "https://w3id.org/tree#"
        context = {"member": {"@id": f"{tree}member", "@container": "@list"}, "p": "http://e/p"}
        other.responses["/context"] = Response(200, {}, json.dumps({"@context": context}).encode())
        feed.responses["/context"] = build_redirect(f"{other.origin}/context")
        page = {"@context": "context", "@id": "http://e/stream", f"{tree}view": {"@id": ""}}
        page["member"] = [{"@id": "#a", "p": 1}]
        headers = {"Content-Type": "application/ld+json"}
        feed.responses["/feed"] = Response(200, headers, json.dumps(page).encode())
        error = expect_error("ldes-origin-not-allowed")
        assert (error.remedies[0].value, other.requests) == (other.origin, [])
        assert consumer.sync(allow_origins=(other.origin,)) == [f"<{feed.url}#a> p 1"]
        [request] = other.requests
    assert request.path == "/context"
    assert not {"Authorization", "X-Key"} & set(request.headers)
    for request in feed.requests:
        assert request.path.endswith("?apikey=qu3ry")
        assert (request.headers["Authorization"], request.headers["X-Key"]) == (
            "Bearer s3cret",
            "k3y",
        )
    assert "qu3ry" not in str(list(journal.read_records(sorted(consumer.lines))))


def test_login_in_the_url_and_oauth2_authenticate_each_page(feed, consumer):
    feed.set_page("/feed", VIEW + format_links("a"))
    feed.set_page("/a", format_member("a"))
    consumer.url = feed.url.replace("://", "://user:pass@")
    consumer.sync()
    expected = f"Basic {b64encode(b'user:pass').decode()}"
    assert [request.headers["Authorization"] for request in feed.requests] == [expected] * 2
    feed.pop_requests()
    with FeedServer() as issuer:
        token = json.dumps({"access_token": "t0ken", "token_type": "Bearer"}).encode()
        issuer.responses["/token"] = Response(200, {"Content-Type": "application/json"}, token)
        credentials = ClientCredentials(f"{issuer.origin}/token", "client", "s3cret")
        consumer.url, consumer.connection = feed.url, ConnectionOptions(oauth2=credentials)
        consumer.sync()
    assert [request.headers["Authorization"] for request in feed.requests] == ["Bearer t0ken"] * 2


def test_link_with_another_scheme_is_refused(feed, expect_error, tmp_path):
    feed.set_page("/feed", VIEW + format_links((tmp_path / "page.ttl").as_uri()))
    expect_error("ldes-link-invalid")


def test_idle_poll_fetches_only_mutable_pages_and_writes_nothing(feed, consumer):
    feed.set_page("/feed", VIEW + format_links("a", "b"))
    feed.set_page("/a", format_member("a") + format_links("feed", "b"), immutable=True)
    feed.set_page("/b", format_member("b") + "<> ldes:immutable true . " + format_links("a", "c"))
    feed.set_page("/c", format_member("a") + format_links("c#self", "a"))
    assert consumer.sync() == ["a p 1", "b p 1"]
    assert len(feed.pop_requests()) == 4
    consumer.sync()
    assert (feed.pop_requests(), len(consumer.patches)) == ([("/c", 304), ("/feed", 304)], 1)
    feed.set_page("/c", format_member("a") + format_member("c"))
    consumer.sync()
    assert [[row[1] for row in rows] for rows in consumer.patches[1:]] == [["<http://e/c>"]]


def test_unlinked_page_is_no_longer_polled(feed, consumer):
    feed.set_page("/feed", VIEW + format_links("a"))
    feed.set_page("/a", format_member("a"))
    consumer.sync()
    del feed.responses["/a"]
    feed.set_page("/feed", VIEW)
    assert consumer.sync() == ["a p 1"]


def test_gone_page_keeps_its_successors(feed, consumer):
    feed.set_page("/feed", VIEW + format_links("a"))
    feed.set_page("/a", format_links("b"))
    feed.set_page("/b", "")
    consumer.sync()
    feed.responses["/a"] = Response(410, {})
    consumer.sync()
    feed.set_page("/b", format_member("b"))
    assert consumer.sync() == ["b p 1"]


def test_entry_point_that_redirects_to_the_newest_page(feed, consumer):
    feed.responses["/feed"] = build_redirect("a")
    feed.set_page("/a", VIEW + format_member("a"))
    consumer.sync()
    feed.responses["/feed"] = build_redirect("b")
    feed.set_page("/a", format_member("a"), immutable=True)
    feed.set_page("/b", VIEW + format_member("b") + format_links("a"))
    assert consumer.sync() == ["a p 1", "b p 1"]


@pytest.mark.parametrize("entry_path", ["/feed", "/view"])
def test_context_is_read_from_the_overview_page(feed, consumer, entry_path):
    feed.set_page("/feed", "<> tree:view <view> ; ldes:versionOfPath :of ; ldes:sequencePath :n .")
    feed.set_page(
        "/view",
        "<> a tree:Node ; <http://purl.org/dc/terms/isPartOf> <feed> . "
        "<feed> tree:member :v . :v :of :a ; :n 1 .",
    )
    consumer.url = feed.origin + entry_path
    assert consumer.sync() == consumer.sync() == ["a n 1"]


def test_page_that_names_itself_with_another_scheme_keeps_its_links(feed, consumer):
    own_url = feed.url.replace("http:", "https:")
    feed.set_page("/feed", (VIEW + format_links("a")).replace("<>", f"<{own_url}>"))
    feed.set_page("/a", format_member("a"))
    assert consumer.sync() == ["a p 1"]


@pytest.mark.parametrize("text", ["", "<> tree:view <a>, <b> .", VIEW + ":other tree:view <> ."])
def test_entry_point_must_lead_to_one_view(feed, expect_error, text):
    feed.set_page("/feed", text)
    expect_error("ldes-view-not-found")


@pytest.mark.parametrize(
    ("response", "code"),
    [
        (Response(404, {}), "ldes-page-unavailable"),
        (Response(503, {}), "server-unavailable"),
        (build_redirect("b"), "ldes-page-unavailable"),
        (build_page(format_member("x") + ":cut :short"), "ldes-page-invalid"),
        (Response(200, {"Content-Type": "text/html"}), "ldes-page-invalid"),
        (build_page("#" * 5000), "ldes-limit-exceeded"),
        (
            build_page(f"@prefix l: <a:{'x' * 2000}> . {'l:s l:p l:o . ' * 9}"),
            "ldes-limit-exceeded",
        ),
    ],
)
def test_unreadable_page_halts_and_is_read_later(
    feed, consumer, expect_error, monkeypatch, response, code
):
    monkeypatch.setattr(fetcher, "MAX_PAGE_SIZE", 4000)
    feed.set_page("/feed", VIEW + format_member("a") + format_links("b"), immutable=True)
    feed.responses["/b"] = response
    assert expect_error(code).where == f"{feed.origin}/b"
    feed.set_page("/b", format_member("b"))
    assert consumer.sync() == ["a p 1", "b p 1"]


def test_transient_failures_are_retried(feed, consumer):
    page = build_page(VIEW + format_member("a"))
    truncated_page = page._replace(body=page.body[:-3])
    feed.responses["/feed"] = [Response(500, {}), Response(429, {}), truncated_page, page]
    assert consumer.sync() == ["a p 1"]


def test_long_retry_after_is_passed_to_the_caller(feed, expect_error):
    feed.responses["/feed"] = Response(429, {"Retry-After": "600"})
    assert (expect_error("server-unavailable").retry_after, len(feed.requests)) == (600, 1)


def test_pages_are_fetched_concurrently(feed, consumer):
    barrier = threading.Barrier(traversal.MAX_CONCURRENT_REQUESTS, timeout=10)
    names = [f"m{number}" for number in range(2 * barrier.parties)]

    def respond(handler):
        barrier.wait()
        return build_page(format_member(handler.path[1:]))

    feed.set_page("/feed", VIEW + format_links(*names))
    feed.responses |= {f"/{name}": respond for name in names}
    assert len(consumer.sync()) == len(names)


def test_endless_feed_reaches_the_page_limit(feed, expect_error, monkeypatch):
    monkeypatch.setattr(traversal, "MAX_PAGES_PER_RUN", 5)
    feed.responses["/feed"] = lambda _: build_page(VIEW + format_links(f"?n={len(feed.requests)}"))
    expect_error("ldes-limit-exceeded")
    assert len(feed.requests) == 6


@pytest.mark.parametrize(
    ("policy", "halts"),
    [
        ('ldes:fullLogDuration "P1D"^^xsd:duration', True),
        ('ldes:fullLogDuration "P1M"^^xsd:duration', False),
        ('ldes:versionAmount 1 ; ldes:versionDeleteDuration "PT36H"^^xsd:duration', True),
        ('ldes:versionAmount 1 ; ldes:fullLogDuration "P1D"^^xsd:duration', False),
        ('a ldes:DurationAgoPolicy ; tree:value "P1D"^^xsd:duration', True),
        ('ldes:startingFrom "2020-01-02T00:00:00Z"^^xsd:dateTime', True),
        ('ldes:startingFrom "2019-01-01T00:00:00Z"^^xsd:dateTime', False),
    ],
)
def test_absence_longer_than_retention_halts(
    feed, consumer, expect_error, monkeypatch, policy, halts
):
    now = 1_577_836_800  # 2020-01-01
    monkeypatch.setattr(time, "time", lambda: now)
    feed.set_page("/feed", VIEW)
    consumer.sync()
    now += 2 * 86_400
    feed.set_page("/feed", f"{VIEW} <> ldes:retentionPolicy [ {policy} ] . {format_member('a')}")
    if halts:
        expect_error("ldes-retention-exceeded")
        expect_error("ldes-retention-exceeded")
    else:
        consumer.sync()
    assert consumer.list_quads() == ([] if halts else ["a p 1"])


def test_polls_of_an_idle_feed_count_as_presence(feed, consumer, monkeypatch):
    feed.set_page("/feed", VIEW + '<> ldes:retentionPolicy [ ldes:fullLogDuration "PT1M" ] .')
    for now in range(0, 200, 40):
        monkeypatch.setattr(time, "time", lambda now=now: now)
        assert consumer.sync() == []
