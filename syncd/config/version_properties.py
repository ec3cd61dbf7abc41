"""Finds the properties with which the pipelines of a store write versions."""

from datetime import datetime
from typing import Any

from syncd.config.loader import validate_settings
from syncd.config.settings import StoreSettings
from syncd.config.versioning_settings import VersioningSettings, is_version_creator
from syncd.replication.cursor import list_cursors
from syncd.replication.provenance.time_records import BUCKET_PREFIX, list_format_1_times
from syncd.stores.base import Store
from syncd.stores.paged_results import stream_solutions, wrap_in_graph
from syncd.terms import format_iri
from syncd.transforms.versioning.property_paths import compile_property_path
from syncd.transforms.versioning.version_iris import build_clock_timestamp
from syncd.transforms.versioning.version_state import VersionProperties


def read_version_properties(store: Store, settings: StoreSettings) -> list[VersionProperties]:
    """Return the properties that `settings` and the store's cursor records configure."""
    blocks: list[dict[str, Any]] = [
        {"name": block.name, "config": block.config} for block in settings.transformers
    ]
    for _, record in list_cursors(store, settings.state_graph):
        blocks += record.settings.get("transformers", [])
    configs = [
        validate_settings(VersioningSettings, block["config"])
        for block in blocks
        if is_version_creator(block["name"])
    ]
    candidates = [build_version_properties(config) for config in configs]
    if not any(properties.is_generated_at_observed for properties in candidates):
        return candidates
    times = _read_format_1_times(store, settings.state_graph)
    return [properties._replace(format_1_times=times) for properties in candidates]


def build_version_properties(config: VersioningSettings) -> VersionProperties:
    """Return the properties that `config` sets."""
    path, generated_at = config.date_observed_property, config.generated_at_property
    is_observed = bool(path) and compile_property_path(str(path)).predicate == generated_at
    return VersionProperties(generated_at, config.version_of_property, is_observed)


def _read_format_1_times(store: Store, state_graph: str) -> frozenset[datetime]:
    pattern = f'?s ?p ?o FILTER(STRSTARTS(STR(?p), "{BUCKET_PREFIX}"))'
    rows = stream_solutions(store, wrap_in_graph(store, format_iri(state_graph), pattern), "?o")
    return frozenset(
        build_clock_timestamp(milliseconds).instant
        for row in rows
        for milliseconds in list_format_1_times(row["o"])
    )
