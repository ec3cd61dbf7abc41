"""Writes logs of versions, and reads their feeds with an independent parser."""

import json
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import pyoxigraph

from syncd.log_store.patch_log import PatchLog
from syncd.log_store.patches import NewPatch
from syncd.transforms.versioning.vocabulary import DATE_TIME, GENERATED_AT, VERSION_OF
from tests.support import run_cli

TREE, LDES = "https://w3id.org/tree#", "https://w3id.org/ldes#"
START_TIME = datetime(2024, 1, 1, tzinfo=UTC)
TIME_TEXT = "2024-01-01T00:00:00Z"


class Page(NamedTuple):
    response: object
    objects: dict
    """The objects in the default graph, by subject and predicate."""
    graphs: dict

    def list_objects(self, predicate):
        return [o for (_, p), objects in self.objects.items() if p == predicate for o in objects]


def fetch_page(client, url):
    response = client.get(url, follow_redirects=True).raise_for_status()
    page = Page(response, defaultdict(list), defaultdict(set))
    quads = pyoxigraph.parse(
        response.content, pyoxigraph.RdfFormat.TRIG, base_iri=str(response.url)
    )
    for quad in quads:
        if isinstance(quad.graph_name, pyoxigraph.DefaultGraph):
            page.objects[quad.subject.value, quad.predicate.value].append(quad.object.value)
        else:
            page.graphs[quad.graph_name.value].add(tuple(map(str, quad.triple)))
    return page


def fetch_feed(client, root_url="/ds/ldes"):
    """Return the root, and then each page."""
    pages = [fetch_page(client, root_url)]
    while links := pages[-1].list_objects(f"{TREE}node"):
        (link,) = links
        pages.append(fetch_page(client, link))
    return pages


def list_members(pages):
    return [member for page in pages for member in page.list_objects(f"{TREE}member")]


def replay_feed(pages):
    """Return each entity's latest triples, by the paths that the root declares."""
    time_path, sequence_path, entity_path = (
        pages[0].list_objects(f"{LDES}{name}Path")[0]
        for name in ("timestamp", "sequence", "versionOf")
    )
    (delete_type,) = pages[0].list_objects(f"{LDES}versionDeleteObject")
    versions = []
    for page in pages:
        for member in list_members([page]):
            (time,), (sequence,), (entity,) = (
                page.objects[member, path] for path in (time_path, sequence_path, entity_path)
            )
            types = page.objects[member, "http://www.w3.org/1999/02/22-rdf-syntax-ns#type"]
            triples = None if delete_type in types else page.graphs[member]
            versions.append(((datetime.fromisoformat(time), int(sequence)), entity, triples))
    keys = [key for key, _, _ in versions]
    assert keys == sorted(set(keys))
    latest = {entity: triples for _, entity, triples in versions}
    return {entity: triples for entity, triples in latest.items() if triples is not None}


def format_version_iri(number):
    return f"http://example.org/{number}/{TIME_TEXT}"


def build_version_rows(number):
    version = f"<{format_version_iri(number)}>"
    return [
        ("A", version, "<urn:value>", f'"{number}"', ""),
        ("A", version, f"<{GENERATED_AT}>", f'"{TIME_TEXT}"^^{DATE_TIME}', ""),
        ("A", version, f"<{VERSION_OF}>", f"<http://example.org/{number}>", ""),
    ]


def append_versions(directory, *patches, hour=0):
    """Append one patch for each sequence of entity numbers in `patches`."""
    timestamp = START_TIME + timedelta(hours=hour)
    with PatchLog.open_or_create(directory) as log:
        rows = ([row for n in numbers for row in build_version_rows(n)] for numbers in patches)
        log.append([NewPatch(patch_rows, timestamp=timestamp) for patch_rows in rows], None)


def sync_versions(logs_directory, *transactions, source="source.rdfp", **config):
    """Write `transactions` to the log `ds`, through the Version Object Creator."""
    directory = logs_directory.parent
    with (directory / "source.rdfp").open("a") as source_file:
        source_file.writelines(f"TX .\n{rows}\nTC .\n" for rows in transactions)
    config = {"member-type": "urn:Type", "date-observed-property": "<urn:date>"} | config
    pipeline = {
        "source": source,
        "target": f"log:{logs_directory}/ds",
        "transformers": [{"name": "Ldio:VersionObjectCreator", "config": config}],
    }
    config_file = directory / "syncd.yaml"
    config_file.write_text(json.dumps({"state-dir": "state", "pipelines": [pipeline]}))
    result = run_cli("sync", "--config", config_file)
    assert result.code == 0, result.err
