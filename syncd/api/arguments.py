"""Converts the arguments of `Replicator` to settings and terms."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from syncd.config.loader import validate_settings
from syncd.config.settings import PipelineSettings, Settings
from syncd.errors import UsageError
from syncd.stores.registry import read_sparqlwrapper
from syncd.terms import TermError
from syncd.transforms.graph_mapping import DEFAULT, format_graph_term

if TYPE_CHECKING:
    from SPARQLWrapper import SPARQLWrapper

Location: TypeAlias = "str | os.PathLike[str] | Mapping[str, Any] | SPARQLWrapper"


def build_settings(source: Location, target: Location, keywords: Mapping[str, Any]) -> Settings:
    """Validate one pipeline's keys, and `state_dir`, given as Python values."""
    pipeline = {key.replace("_", "-"): value for key, value in keywords.items()}
    state_dir = pipeline.pop("state-dir", None)
    pipeline |= {"source": source, "target": target}
    document = _convert_value({"state-dir": state_dir, "pipelines": [pipeline]})
    # Paths become absolute, so that a later `os.chdir` does not select another log or store.
    return validate_settings(
        Settings, document, accept_attribute_names=True, base_directory=os.getcwd()
    )


def parse_graph_name(name: str, pipeline_settings: PipelineSettings, parameter: str) -> str:
    """Return the term of the graph `name`, from which `parameter` deletes quads."""
    name = name.removeprefix("<").removesuffix(">")
    if name == pipeline_settings.state_graph:
        raise UsageError(
            f"{parameter} cannot delete from {name}: the state graph stores the cursors",
            code="invalid-graph-name",
        )
    try:
        return format_graph_term(
            (pipeline_settings.default_graph or name) if name == DEFAULT else name
        )
    except TermError as error:
        raise UsageError(
            f"invalid graph name for {parameter}: {error}",
            code="invalid-graph-name",
            hint="Specify a graph IRI, or default.",
        ) from None


def _convert_value(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        # A transformer's config is passed to its constructor unchanged.
        return {k: item if k == "config" else _convert_value(item) for k, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_value(item) for item in value]
    return _convert_sparqlwrapper(value) if hasattr(value, "updateEndpoint") else value


def _convert_sparqlwrapper(wrapper: "SPARQLWrapper") -> dict[str, Any]:
    update_url, query_url, options = read_sparqlwrapper(wrapper)
    section = {"location": update_url, "headers": options.headers, "timeout": options.timeout}
    if query_url:
        section["query-url"] = query_url
    if options.user:
        section["auth"] = {"type": options.auth, "user": options.user, "password": options.secret}
    return section
