"""Selects a command's pipelines, from SOURCE --to TARGET or from a configuration file."""

import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from syncd.api.pipelines import ConfiguredPipeline
from syncd.cli.flag_overrides import apply_flags, format_flag, resolve_flag_paths
from syncd.cli.flags import DAEMON_FLAGS, Flag
from syncd.cli.privileges import drop_privileges
from syncd.config.loader import DEFAULT_CONFIG, read_yaml, validate_settings
from syncd.config.settings import PipelineSettings, Settings, StoreSettings
from syncd.daemon.error_text import PLACEHOLDER_ARGUMENTS
from syncd.errors import UsageError
from syncd.http.redaction import redact_url

_USAGE_HINT = """For example: syncd sync patches/ --to ./store
Or, for a query: syncd query ./store 'SELECT * { ?s ?p ?o } LIMIT 10'"""


@dataclass
class PipelineSelection:
    """The arguments that select pipelines.

    The `activate_*` methods also switch a root process to the user who owns the state.
    """

    source: str | None
    target: str | None
    config: str | None
    name: str | None
    flags: dict[Flag, Any]
    current: PipelineSettings | None = None
    """The pipeline that was activated last. Remedies refer to it."""

    def load_settings(self) -> Settings:
        """Read and validate the settings. With --name, they contain only that pipeline."""
        if self.source is None and self.target is None:
            return self._load_file()
        if self.config or self.source is None or self.target is None:
            raise _build_usage_error()
        pipeline = {"source": self.source, "target": self.target, "name": self.name}
        return validate_settings(Settings, apply_flags({"pipelines": [pipeline]}, self.flags))

    def activate_settings(self) -> Settings:
        """Load the settings, and drop privileges."""
        settings = self.load_settings()
        uses_system_config = self.source is None and self.config in (None, DEFAULT_CONFIG)
        locations = [p.target.directory for p in settings.pipelines if p.target.directory]
        drop_privileges(settings.state_dir, locations, uses_system_config)
        return settings

    def activate_pipelines(self) -> Iterator[ConfiguredPipeline]:
        """Yield each selected pipeline, as the `current` one."""
        settings = _require_pipelines(self.activate_settings())
        for self.current in settings.pipelines:
            yield ConfiguredPipeline(settings, self.current)

    def activate_single_pipeline(self) -> ConfiguredPipeline:
        """Return the only selected pipeline, as the `current` one."""
        settings = _require_pipelines(self.activate_settings())
        if len(settings.pipelines) > 1:
            raise UsageError(
                f"this command requires one pipeline, but {len(settings.pipelines)} are configured",
                code="pipeline-not-selected",
                hint=f"Add --name: one of {_join_names(settings)}",
            )
        self.current = settings.pipelines[0]
        return ConfiguredPipeline(settings, self.current)

    def activate_store(self) -> StoreSettings:
        """Return the settings of TARGET, or of the only selected pipeline."""
        if self.target is None:
            return self.activate_single_pipeline().pipeline_settings
        if self.config:
            raise _build_usage_error()
        document = apply_flags({"pipelines": [{"target": self.target}]}, self.flags)
        settings = validate_settings(StoreSettings, document["pipelines"][0])
        drop_privileges(
            None, [*filter(None, [settings.target.directory])], uses_system_config=False
        )
        return settings

    def format_arguments(self, pipeline_settings: PipelineSettings | None = None) -> str:
        """Return the arguments that select the pipeline again, without secrets."""
        pipeline_settings = pipeline_settings or self.current
        if pipeline_settings is None:
            return PLACEHOLDER_ARGUMENTS
        if self.source is None:
            arguments = ["--config", self.config] if self.config else []
            arguments += ["--name", pipeline_settings.name]
        else:
            source = pipeline_settings.source
            location = source.location if source.is_local else redact_url(source.location)
            arguments = [location, "--to", pipeline_settings.target.redacted_location]
            arguments += ["--name", self.name] if self.name else []
        for flag, value in self.flags.items():
            if flag not in DAEMON_FLAGS:
                arguments += format_flag(flag, value)
        return shlex.join(arguments)

    def _load_file(self) -> Settings:
        path = self.config or DEFAULT_CONFIG
        if not self.config and not os.path.isdir(os.path.dirname(path)):
            raise UsageError(
                f"no pipeline is specified, and {path} does not exist",
                code="pipeline-not-selected",
                hint=_USAGE_HINT,
            )
        document = apply_flags(read_yaml(path), resolve_flag_paths(self.flags))
        settings = validate_settings(Settings, document, path)
        if self.name is None:
            return settings
        matches = [pipeline for pipeline in settings.pipelines if pipeline.name == self.name]
        if not matches:
            raise UsageError(
                f"no pipeline is named {self.name}",
                code="pipeline-not-selected",
                where=path,
                hint=f"The configured pipelines are {_join_names(settings)}.",
            )
        return settings.replace_values(pipelines=matches, serve=None)


def _require_pipelines(settings: Settings) -> Settings:
    if not settings.pipelines:
        message = "the configuration has a serve block and no pipelines"
        raise UsageError(message, code="pipeline-not-selected")
    return settings


def _join_names(settings: Settings) -> str:
    return ", ".join(pipeline.name for pipeline in settings.pipelines)


def _build_usage_error() -> UsageError:
    return UsageError(
        "specify either SOURCE --to TARGET or --config FILE",
        code="pipeline-not-selected",
        hint=_USAGE_HINT,
    )
