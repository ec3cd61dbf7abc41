"""Detects, without contacting a server, settings errors that no retry would resolve."""

import tempfile

from syncd.config.log_target_factory import open_storage
from syncd.config.schedule import build_trigger
from syncd.config.settings import PipelineSettings, Settings
from syncd.config.source_factory import get_source_scheme, is_stream
from syncd.config.store_factory import open_target
from syncd.config.transformer_factory import build_transformers
from syncd.errors import ConfigError
from syncd.state.directory_migration import build_unwritable_error


def validate_pipeline(settings: Settings, pipeline_settings: PipelineSettings) -> None:
    """Validate the schedule and the transformers, which the settings model does not."""
    build_trigger(pipeline_settings)
    state_directory = settings.get_state_directory(pipeline_settings)
    for state in build_transformers(pipeline_settings, state_directory, True).states:
        state.close()


def validate_pipelines(settings: Settings) -> None:
    """Raise `ConfigError` unless the daemon can run each pipeline; prepare their state."""
    for pipeline_settings in settings.pipelines:
        source = pipeline_settings.source
        if is_stream(source):
            raise ConfigError(
                "the source is a stream, which cannot be followed",
                code="stream-has-no-cursor",
                where=source.redacted_location,
                hint="Specify a file or a directory, or apply the stream with the sync command.",
            )
        get_source_scheme(source)
        source.build_connection_options()
        if pipeline_settings.target.is_patch_log:
            open_storage(pipeline_settings).close()
        else:
            open_target(pipeline_settings.target).close()
        validate_pipeline(settings, pipeline_settings)
        settings.migrate_state_directory(pipeline_settings)
    root = settings.get_state_root()
    try:
        root.mkdir(parents=True, exist_ok=True, mode=0o700)
        tempfile.TemporaryFile(dir=root).close()
    except OSError as error:
        raise build_unwritable_error(root, error) from None
