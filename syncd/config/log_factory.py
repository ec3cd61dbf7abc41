"""Opens a pipeline's source for the `log` commands, which use no target."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from syncd.config.settings import PipelineSettings
from syncd.config.source_factory import is_stream, open_sources
from syncd.errors import UsageError
from syncd.operations.log.replay import LogReplay
from syncd.replication.transaction_reader import TransactionReader
from syncd.sources.base import PatchSource
from syncd.sources.snapshot.dump_reader import DumpReader
from syncd.sources.snapshot.source import SnapshotSource


@contextmanager
def open_log(settings: PipelineSettings) -> Iterator[PatchSource]:
    """Yield the source of `settings`, which must be one ordered log that can be read again."""
    if is_stream(settings.source) or settings.source.partitions:
        raise UsageError(
            "the source is a stream or has independent partitions, so it has no addressable "
            "positions",
            code="invalid-usage",
            where=settings.source.redacted_location,
            hint="Specify files, a log directory, a served log, or a topic with one partition.",
        )
    with ExitStack() as stack:
        (source,) = open_sources(settings, following=False).values()
        stack.enter_context(closing(source)).check_access()
        yield source


@contextmanager
def open_replay(settings: PipelineSettings, assume_empty_start: bool) -> Iterator[LogReplay]:
    """Yield the replay of the source of `settings`, after its `snapshot` and from `start_at`."""
    snapshot = settings.snapshot
    if snapshot and assume_empty_start:
        message = "--assume-empty-start cannot be combined with a snapshot"
        raise UsageError(message, code="invalid-usage")
    dump = None
    if snapshot:
        dump = DumpReader(snapshot.files, snapshot.labels, settings.build_document_reader())
    with open_log(settings) as source:
        reader = TransactionReader(
            SnapshotSource(
                source,
                dump,
                settings.start_at,
                read_cursor=lambda: (None, None),
                validate_start=lambda _: None,
                requires_beginning=not assume_empty_start,
            ),
            ignore_bad_tuples=settings.ignore_bad_tuples,
            global_bnode_identity=settings.global_bnode_identity,
        )
        is_equality_set = settings.is_set("literal_equality")
        yield LogReplay(
            source,
            reader,
            settings.start_at,
            has_known_start=bool(snapshot) or assume_empty_start,
            literal_equality=settings.literal_equality if is_equality_set else None,
        )
