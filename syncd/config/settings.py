"""The settings of a pipeline and of a configuration file: each key's type and default."""

import glob
import os
from dataclasses import field
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from syncd.config.documents import DocumentSettings
from syncd.config.field_types import (
    Address,
    Duration,
    FilePath,
    GraphName,
    GraphPattern,
    Iri,
    OneOrMore,
)
from syncd.config.location_settings import SourceSettings, TargetSettings
from syncd.config.sections import SchemaWrapper, Section, add_limits, get_default, run_before
from syncd.config.serve_settings import ServeSettings
from syncd.config.state_paths import build_state_paths, resolve_state_root
from syncd.diff.shrink_limit import DEFAULT_MAX_SHRINK_PERCENT, parse_percentage
from syncd.filesystem.compression import strip_compression_suffix
from syncd.replication.batch import DEFAULT_BATCH_SIZE
from syncd.replication.cursor import DEFAULT_STATE_GRAPH
from syncd.state.directory_migration import migrate_state_directory, needs_migration
from syncd.terms.blank_nodes import DEFAULT_SKOLEM_BASE

_STORE_ONLY_KEYS = (
    "blank_nodes",
    "skolem_base",
    "literal_equality",
    "allow_lossy_values",
    "split_transactions",
)


def _accept_shorthand(key: str) -> SchemaWrapper:
    """Return a validator that reads a value in place of a section as that section's `key`."""
    return run_before(lambda value: value if isinstance(value, dict) else {key: value})


Percentage = Annotated[float, run_before(lambda value: parse_percentage(str(value)))]


class GraphSettings(Section):
    """The `graphs` section of a pipeline."""

    select: Annotated[list[GraphPattern], OneOrMore] | None = None
    drop: Annotated[list[GraphPattern], OneOrMore] = field(default_factory=list)
    rename: dict[GraphName, GraphName] = field(default_factory=dict)


class TransformerBlock(Section):
    """One entry of a pipeline's `transformers`."""

    name: str
    config: dict[str, Any] = field(default_factory=dict)


class SnapshotSettings(Section):
    """The `snapshot` section of a pipeline."""

    files: Annotated[list[FilePath], add_limits(min_length=1), OneOrMore]
    labels: Literal["jena", "plain"] | None = None


class _StateGraphSettings(Section):
    """The key that both reading a store and mapping rows require."""

    state_graph: Iri = DEFAULT_STATE_GRAPH


class StoreSettings(_StateGraphSettings):
    """The keys of a pipeline that reading its store requires."""

    target: Annotated[TargetSettings, _accept_shorthand("location")]
    transformers: list[TransformerBlock] = field(default_factory=list)


class MappingSettings(DocumentSettings, _StateGraphSettings):
    """The keys of a pipeline that map input rows to stored quads."""

    ignore_bad_tuples: bool = False
    blank_nodes: Literal["skolem", "native"] = "skolem"
    skolem_base: Iri = DEFAULT_SKOLEM_BASE
    global_bnode_identity: bool | None = None
    default_graph: Iri | None = None

    def _validate_keys(self) -> None:
        if self.default_graph == self.state_graph:
            raise ValueError(f"default-graph must differ from state-graph ({self.state_graph})")

    def get_skolem_base(self) -> str | None:
        """Return the prefix of skolem IRIs, or `None` for native blank nodes."""
        return None if self.blank_nodes == "native" else self.skolem_base


class PipelineSettings(MappingSettings, StoreSettings):
    """All keys of one pipeline."""

    given_name: Annotated[str, add_limits(min_length=1, max_length=200)] | None = field(
        default=None, metadata={"key": "name"}
    )
    source: Annotated[SourceSettings, _accept_shorthand("location")]
    poll: Duration = 1.0
    schedule: str | None = None
    delay: Duration | None = None
    batch_size: Annotated[int, add_limits(ge=1)] = DEFAULT_BATCH_SIZE
    split_transactions: bool = False
    allow_lossy_values: bool = False
    literal_equality: Literal["term", "value"] = "term"
    graphs: GraphSettings | None = None
    snapshot: Annotated[SnapshotSettings, _accept_shorthand("files")] | None = None
    start_at: str | None = None
    max_shrink: Percentage = DEFAULT_MAX_SHRINK_PERCENT

    def _validate_keys(self) -> None:
        super()._validate_keys()
        if self.schedule and self.is_set("poll"):
            raise ValueError("accepts poll or schedule, not both")
        keys = [key for key in _STORE_ONLY_KEYS if getattr(self, key) != get_default_value(key)]
        keys += [key for key in ("query_url", "dialect") if getattr(self.target, key)]
        if self.target.is_patch_log and keys:
            key = keys[0].replace("_", "-")
            raise ValueError(f"sets {key}, which applies to a SPARQL store and not to a patch log")
        if self.target.kafka and not self.target.is_kafka_topic:
            raise ValueError("sets kafka under target, whose location is not a Kafka topic")

    @property
    def name(self) -> str:
        """The configured name, or the source's last segment (for a glob, from its directory on)."""
        if self.given_name:
            return self.given_name
        source = self.source
        parts = (
            os.path.abspath(source.location) if source.is_local else source.redacted_location
        ).split("/")
        parts = [part for part in parts if part] or ["root"]
        glob_index = next((index for index, part in enumerate(parts) if glob.has_magic(part)), 0)
        if source.is_local and glob_index and not os.path.exists(source.location):
            return "/".join(parts[glob_index - 1 :])
        return strip_compression_suffix(parts[-1])


class Settings(Section):
    """The keys of a configuration file."""

    state_dir: FilePath | None = None
    metrics: Address | None = None
    serve: ServeSettings | None = None
    pipelines: Annotated[list[PipelineSettings], add_limits(max_length=1000)] = field(
        default_factory=list
    )

    def _validate_keys(self) -> None:
        if not (self.pipelines or self.serve):
            raise ValueError("pipelines is required, and must not be empty")
        names = [pipeline.name for pipeline in self.pipelines]
        if duplicate := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"two pipelines are named {duplicate}; set a unique name for each")

    def get_state_root(self) -> Path:
        """Return the parent of all pipelines' state directories."""
        return resolve_state_root(self.state_dir)

    def get_state_directory(self, pipeline: PipelineSettings, name: str | None = None) -> Path:
        """Return the state directory of `pipeline`, or of its partition `name`."""
        old_path, new_path = self._build_state_paths(pipeline, name)
        return old_path if needs_migration(old_path, new_path) else new_path

    def shares_state_directory(self, pipeline: PipelineSettings, name: str) -> bool:
        """Return whether the state directory is still the one that ignores the query string."""
        return needs_migration(*self._build_state_paths(pipeline, name))

    def migrate_state_directory(self, pipeline: PipelineSettings, name: str | None = None) -> None:
        """Copy state from the path that ignores the target's query string."""
        migrate_state_directory(*self._build_state_paths(pipeline, name))

    def _build_state_paths(self, pipeline: PipelineSettings, name: str | None) -> tuple[Path, Path]:
        return build_state_paths(
            self.get_state_root(), name or pipeline.name, pipeline.target, pipeline.state_graph
        )


def get_default_value(path: str) -> Any:
    """Return the default of the pipeline's key at `path`, or with a leading / of the file's."""
    model: type[Section] = Settings if path.startswith("/") else PipelineSettings
    *section_keys, key = path.lstrip("/").replace("-", "_").split("/")
    for section_key in section_keys:
        annotation: Any = model.__dataclass_fields__[section_key].type
        while get_args(annotation):  # Unwraps `Annotated[Model, ...] | None`.
            annotation = get_args(annotation)[0]
        model = annotation
    return get_default(model.__dataclass_fields__[key])
