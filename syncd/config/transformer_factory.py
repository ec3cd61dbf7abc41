"""Builds the wrappers that `graphs` and `transformers` configure."""

import inspect
import json
import pkgutil
from dataclasses import asdict, dataclass, field
from functools import partial
from hashlib import pbkdf2_hmac
from pathlib import Path
from typing import TYPE_CHECKING, Any

from syncd.changes.base import RDFChanges, RDFChangesBase
from syncd.config.loader import validate_settings
from syncd.config.settings import PipelineSettings, TransformerBlock
from syncd.errors import ConfigError, truncate_text
from syncd.transforms.base import Transformer, TransformerState
from syncd.transforms.graph_mapping import RDFChangesGraphs

if TYPE_CHECKING:
    from syncd.config.versioning_settings import VersioningSettings


@dataclass
class Transformers:
    """A pipeline's wrappers, with their persistent states and their recorded settings."""

    wrappers: list[Transformer] = field(default_factory=list)
    states: list[TransformerState] = field(default_factory=list)
    descriptions: list[Any] = field(default_factory=list)
    """The settings as JSON without secrets, for the cursor record."""
    version_graph: str | None = None
    version_of: str = ""
    """The versioning's `versionOf-property`, if there is one."""


def build_transformers(
    settings: PipelineSettings, state_path: Path, read_only: bool
) -> Transformers:
    """Build the pipeline's wrappers. With `read_only`, they write nothing under `state_path`."""
    transformers = Transformers()
    if graphs := settings.graphs:
        transformers.wrappers.append(
            partial(RDFChangesGraphs, select=graphs.select, drop=graphs.drop, rename=graphs.rename)
        )
    if not settings.transformers:  # Versioning is slow to import.
        return transformers
    from syncd.config.versioning_settings import (
        VERSION_OBJECT_CREATOR,
        VersioningSettings,
        is_version_creator,
    )

    for index, block in enumerate(settings.transformers):
        if is_version_creator(block.name):
            location = f"the pipeline {settings.name}"
            versioning = validate_settings(
                VersioningSettings, block.config, location, f"transformers[{index}].config"
            )
            _add_versioning(transformers, versioning, settings, state_path, read_only)
        elif block.name.lower().startswith(("ldio:", "be.vlaanderen.informatievlaanderen.")):
            raise ConfigError(
                f"the transformer {block.name} is not supported",
                code="transformer-not-found",
                hint=f"Of LDIO's transformers, syncd has only {VERSION_OBJECT_CREATOR}.",
            )
        else:
            transformers.wrappers.append(_load_custom_transformer(block))
            transformers.descriptions.append(
                {"name": block.name, "config": _hash_config(block.config)}
            )
    return transformers


def _add_versioning(
    transformers: Transformers,
    versioning: "VersioningSettings",
    settings: PipelineSettings,
    state_path: Path,
    read_only: bool,
) -> None:
    from syncd.config.versioning_settings import VERSION_OBJECT_CREATOR
    from syncd.transforms.versioning import VersionIndex, VersionObjectCreator

    if transformers.states:
        raise ConfigError(
            f"a pipeline accepts only one {VERSION_OBJECT_CREATOR}",
            code="invalid-setting",
            hint="List the types in one member-type, and join the date paths with |.",
        )
    if versioning.version_graph == f"<{settings.state_graph}>":
        raise ConfigError(
            "version-graph must differ from state-graph, but both are "
            f"{truncate_text(versioning.version_graph, 200)}",
            code="invalid-setting",
        )
    index_settings = [
        settings.graphs and settings.graphs.to_json(),
        settings.global_bnode_identity,
        transformers.descriptions,
        versioning.member_type,
        versioning.date_observed_property,
        *([versioning.keep_versions] if versioning.keep_versions else []),
    ]
    index = VersionIndex(
        state_path, json.dumps(index_settings, sort_keys=True), read_only=read_only
    )
    transformers.wrappers.append(partial(VersionObjectCreator, **asdict(versioning), index=index))
    transformers.states.append(index)
    transformers.version_graph = versioning.version_graph
    transformers.version_of = versioning.version_of_property
    config = versioning.to_json()
    transformers.descriptions.append({"name": VERSION_OBJECT_CREATOR, "config": config})


def _load_custom_transformer(block: TransformerBlock) -> Transformer:
    hint = "Name an RDFChanges wrapper as module:Class, with its module on PYTHONPATH."
    try:
        wrapper = pkgutil.resolve_name(block.name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(
            f"cannot load the transformer {block.name}: {error}",
            code="transformer-not-found",
            hint=hint,
        ) from None
    except Exception as error:
        message = f"importing the transformer {block.name} raised {error!r}"
        raise ConfigError(
            message, code="transformer-not-found", hint="Correct its module."
        ) from None
    if not (isinstance(wrapper, type) and issubclass(wrapper, RDFChanges)):
        raise ConfigError(
            f"the transformer {block.name} is not an RDFChanges class",
            code="transformer-not-found",
            hint=hint,
        )
    arguments = {key.replace("-", "_"): value for key, value in block.config.items()}
    try:
        inspect.signature(wrapper).bind(RDFChangesBase(), **arguments)
    except TypeError as error:
        raise ConfigError(
            f"the config of {block.name} does not match its constructor: {error}",
            code="transformer-config-invalid",
            hint="It is called with the next sink, and its config as keyword arguments.",
        ) from None

    def create_wrapper(other: RDFChanges) -> RDFChanges:
        try:
            return wrapper(other, **arguments)  # type: ignore[call-arg]
        except Exception as error:
            message = f"the transformer {block.name} cannot be constructed: {error!r}"
            raise ConfigError(
                message, code="transformer-config-invalid", hint="Check its config."
            ) from None

    return create_wrapper


def _hash_config(config: dict[str, Any]) -> str:
    """Return a slow, short hash of `config`, which may contain a secret."""
    text = json.dumps(config, sort_keys=True, default=str).encode()
    return pbkdf2_hmac("sha256", text, b"syncd", 10_000, 4).hex()
