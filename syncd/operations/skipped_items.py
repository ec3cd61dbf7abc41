"""Lists the input that a pipeline has skipped, rejected or ignored."""

from pathlib import Path
from typing import Any, NamedTuple

from syncd.errors import ConfigError
from syncd.replication.pipeline import Pipeline
from syncd.state.dead_letters import DeadLetterFile


class SkippedItems(NamedTuple):
    """Skipped transactions, rejected rows and ignored files, as JSON objects."""

    skipped: list[dict[str, Any]]
    dead_letters: list[dict[str, Any]]
    ignored_files: list[dict[str, str]]

    def to_json(self) -> dict[str, Any]:
        """Return the fields that `--skipped` adds to `status --json`."""
        return {
            "skipped": self.skipped,
            "dead_letters": self.dead_letters,
            "passed_over": self.ignored_files,
        }


def list_skipped_items(
    pipeline: Pipeline, dead_letter_path: Path | None, query_store: bool
) -> SkippedItems:
    """Return the skipped items. Skipped transactions are listed only if `query_store` is true."""
    skip_records = pipeline.cursor.read_skips() if query_store else []
    pipeline.target.release_lock()
    try:
        dead_letters = list(DeadLetterFile(dead_letter_path).read_letters())
    except OSError as error:
        raise ConfigError(
            f"cannot read the dead-letter file: {error.strerror}",
            code="dead-letters-unreadable",
            where=str(dead_letter_path),
            hint="Run the command as the daemon's user, or with sudo.",
        ) from None
    ignored_files = sorted(pipeline.source.list_ignored_files().items())
    return SkippedItems(
        [skip_record.to_json() for skip_record in skip_records],
        dead_letters,
        [{"file": name, "why": reason} for name, reason in ignored_files],
    )
