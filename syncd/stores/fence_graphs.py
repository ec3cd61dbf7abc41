"""Drops the `urn:syncd:fence:*` graphs that earlier releases left on GraphDB."""

import re
from contextlib import suppress

from syncd import event_log
from syncd.errors import SyncdError
from syncd.stores.base import Store

_FENCE_GRAPH = re.compile("urn:syncd:fence:[0-9a-f]{16}")
_DROP_BATCH_SIZE = 200


def drop_fence_graphs(store: Store) -> None:
    """Drop every fence graph. Each marks a stale request that the store applied."""
    from syncd.stores.remote import RemoteStore  # The embedded store needs no HTTP client.

    if not (isinstance(store, RemoteStore) and store.dialect.name == "rdf4j"):
        return
    graphs: list[str] = []
    # A query would scan every quad. A proxy may not route this resource, which is harmless.
    with suppress(SyncdError):
        graphs = [*filter(_FENCE_GRAPH.fullmatch, store.read_resource_lines("contexts"))]
    for start in range(0, len(graphs), _DROP_BATCH_SIZE):
        batch = graphs[start : start + _DROP_BATCH_SIZE]
        store.update(" ;\n".join(f"DROP SILENT GRAPH <{graph}>" for graph in batch))
    if graphs:
        hint = "Stale requests were applied. Verify the store against the log."
        event_log.warning("fence_graphs_dropped", graph_count=len(graphs), hint=hint)
