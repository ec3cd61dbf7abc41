"""Opens the pipelines of one configured pipeline, one for each partition of its source."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from syncd.config.build_options import BuildOptions
from syncd.config.settings import PipelineSettings, Settings
from syncd.position import format_position
from syncd.state.last_position import write_last_position

if TYPE_CHECKING:
    from syncd.replication.pipeline import Pipeline


@dataclass(frozen=True)
class ConfiguredPipeline:
    """One pipeline's settings, with the configuration that contains them."""

    settings: Settings
    pipeline_settings: PipelineSettings

    @property
    def name(self) -> str:
        """The pipeline's name."""
        return self.pipeline_settings.name

    def get_state_directory(self, cursor_name: str | None = None) -> Path:
        """Return the state directory of the pipeline, or of its partition `cursor_name`."""
        return self.settings.get_state_directory(self.pipeline_settings, cursor_name)

    def find_dead_letters(self, pipeline: "Pipeline") -> Path | None:
        """Return the dead-letter file's path, or `None` if it is another pipeline's."""
        from syncd.config.pipeline_factory import DEAD_LETTERS
        from syncd.config.state_ownership import find_readable_directory

        directory = find_readable_directory(
            self.settings, self.pipeline_settings, pipeline.name, pipeline.cursor.read_records
        )
        return directory and directory / DEAD_LETTERS

    @contextmanager
    def open_pipelines(self, options: BuildOptions) -> "Iterator[list[Pipeline]]":
        """Build the pipelines. On exit, cache their positions and close them."""
        from syncd.config.pipeline_factory import build_pipelines  # Slow to import.

        with ExitStack() as stack:
            pipelines = build_pipelines(self.settings, self.pipeline_settings, options)
            for pipeline in pipelines:
                stack.enter_context(closing(pipeline))
            try:
                yield pipelines
            finally:
                for pipeline in pipelines:
                    if pipeline.records and pipeline.cursor.durable and not options.read_only:
                        directory = self.get_state_directory(pipeline.name)
                        write_last_position(directory, format_position(pipeline.position))
