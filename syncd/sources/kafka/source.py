"""The patch source for one Kafka partition. A position is the next offset to read."""

from collections.abc import Iterator
from contextlib import closing
from zlib import crc32

from confluent_kafka import Message

from syncd.errors import ConfigError, DataError, UsageError
from syncd.formats.transactions import Transaction
from syncd.position import Position, SortKey
from syncd.remedies import SeekCursor, SetOption
from syncd.sources.base import (
    DIFFERENT_LOG_REMEDIES,
    Lag,
    LogEntry,
    PatchSource,
    require_source_kind,
)
from syncd.sources.documents import DEFAULT_READER, DocumentReader
from syncd.sources.kafka.consumer_group import ConsumerGroup
from syncd.sources.kafka.gaps import GapDetector
from syncd.sources.kafka.payloads import read_payload
from syncd.sources.kafka.topic_client import TopicClient
from syncd.sources.message_offsets import (
    format_sort_key,
    get_message_offset,
    parse_sort_key,
    read_message_transactions,
)
from syncd.sources.partitions import PartitionCountChangedError


def open_partitions(
    topic: TopicClient, group: ConsumerGroup | None, reader: DocumentReader = DEFAULT_READER
) -> list[PatchSource]:
    """Return a source for each partition. With `group`, other processes share them."""
    partition_count = topic.describe_topic().partitions
    if group:
        return [
            SharedKafkaSource(topic, partition, partition_count, group, reader)
            for partition in range(partition_count)
        ]
    return [
        KafkaSource(topic, partition, partition_count, reader)
        for partition in range(partition_count)
    ]


class KafkaSource(PatchSource):
    """Reads one `partition`. If `partition_count` is `None`, the topic must have only one."""

    def __init__(
        self,
        topic: TopicClient,
        partition: int = 0,
        partition_count: int | None = None,
        reader: DocumentReader = DEFAULT_READER,
    ) -> None:
        self._parse_options = reader.get_parse_options()
        self._topic = topic
        self._partition = partition
        self._partition_count = partition_count
        self._source = f"{topic.redacted_url}, partition {partition}"

    def check_access(self) -> None:
        """Raise if the topic is missing or unreachable, or has an unexpected partition count."""
        self._fetch_topic_id()

    def read_entries(self, after: Position | None) -> Iterator[LogEntry]:
        """Yield the transactions of the committed records after `after`."""
        require_source_kind(after, "kafka", self._source)
        topic_id, head = self._fetch_topic_id(), self._topic.get_head_offset(self._partition)
        last_sort_key = after.sort_key if after else (0, 0)
        if after and (
            last_sort_key > (head, 0) or after.resume_state["partition"] != self._partition
        ):
            raise self._build_mismatch_error(after, head)
        if last_sort_key == (head, 0) and (
            after is None or after.resume_state["topic"] == topic_id
        ):
            return
        oldest = self._topic.get_oldest_offset(self._partition)
        if last_sort_key[0] < oldest:
            raise self._build_trimmed_error(last_sort_key[0], oldest)
        # The cursor's own record is read again, to see that it is the same.
        start, unverified_cursor = max(get_message_offset(last_sort_key), oldest), after
        gaps = GapDetector(self._topic, self._partition, last_sort_key[0])
        for offset, record in self._topic.read_records(topic_id, self._partition, start, head):
            if unverified_cursor:
                self._check_cursor(unverified_cursor, topic_id, head, record)
                unverified_cursor = None
            self._check_gap(gaps, offset)
            gaps.add_record(offset, record)
            if offset >= last_sort_key[0]:
                for entry, sort_key in self._parse_record(offset, record, topic_id):
                    if sort_key > last_sort_key:
                        last_sort_key = sort_key
                        yield entry
        if unverified_cursor:
            self._check_cursor(unverified_cursor, topic_id, head, None)
        self._check_gap(gaps, head)
        if last_sort_key < (head, 0):
            # Advance past trailing transaction markers and tombstones. Otherwise they count as
            # lag, and their expiry as data loss.
            yield LogEntry(
                Transaction(0),
                self._source,
                self._create_position((head, 0), "", topic_id),
                is_transaction=False,
            )

    def locate_position(
        self, label: str, known_position: Position | None = None
    ) -> Position | None:
        """Return this partition's position in `label`, a comma-separated list of positions."""
        topic_id = self._fetch_topic_id()
        oldest, head = (
            self._topic.get_oldest_offset(self._partition),
            self._topic.get_head_offset(self._partition),
        )
        sort_key = (head, 0) if label == "end" else self._parse_partition_label(label)
        if label == "start" or sort_key == (0, 0):
            return None
        if sort_key and (oldest, 0) <= sort_key <= (head, 0):
            offset = get_message_offset(sort_key)
            start = max(offset, oldest)
            for _, record in self._topic.read_records(topic_id, self._partition, start, offset + 1):
                if not sort_key[1] or any(
                    end_key == sort_key for _, end_key in self._parse_record(offset, record, "")
                ):
                    return self._create_position(sort_key, _compute_fingerprint(record), topic_id)
            if not sort_key[1]:
                return self._create_position(sort_key, "", topic_id)
        raise UsageError(
            f"the position {label} is not a transaction boundary in this partition",
            code="invalid-position",
            where=self._source,
            hint="Specify start, end, or PARTITION:OFFSET with the next offset to read, from "
            f"{self._partition}:{oldest} to {self._partition}:{head}.",
        )

    def measure_lag(self, after: Position | None) -> Lag:
        """Return the number of offsets from `after` to the head."""
        head = self._topic.get_head_offset(self._partition)
        behind = max(head - (after.sort_key[0] if after else 0), 0)
        return Lag(f"{self._partition}:{head}", behind, "records")

    def close(self) -> None:
        """Close the topic's connections."""
        self._topic.close()

    def _fetch_topic_id(self) -> str:
        topic_id, partition_count = self._topic.describe_topic()
        if self._partition_count is None and partition_count > 1:
            raise ConfigError(
                f"the topic has {partition_count} partitions, and records are ordered only within "
                "a partition",
                code="kafka-multiple-partitions",
                where=self._topic.redacted_url,
                hint="Use a topic with one partition.",
                remedies=[
                    SetOption(
                        "source.partitions",
                        "independent",
                        purpose="If no two partitions change the same quad",
                    )
                ],
            )
        if self._partition_count not in (None, partition_count):
            raise PartitionCountChangedError(
                f"the topic had {self._partition_count} partitions, and now has {partition_count}",
                where=self._topic.redacted_url,
                hint="Run again.",
            )
        return topic_id

    def _parse_record(
        self, offset: int, record: Message, topic_id: str
    ) -> Iterator[tuple[LogEntry, SortKey]]:
        source, fingerprint = f"{self._source}, offset {offset}", _compute_fingerprint(record)
        scope = f"{self._partition}_{offset}_{fingerprint}"
        events, is_document = read_payload(record, self._parse_options)
        for transaction, sort_key in read_message_transactions(events, source, offset):
            position = self._create_position(sort_key, fingerprint, topic_id)
            yield LogEntry(transaction, source, position, scope, is_document), sort_key

    def _create_position(self, sort_key: SortKey, fingerprint: str, topic_id: str) -> Position:
        resume_state = {"kind": "kafka", "topic": topic_id, "partition": self._partition}
        return Position(
            sort_key,
            f"{self._partition}:{format_sort_key(sort_key)}",
            fingerprint,
            None,
            resume_state,
        )

    def _parse_partition_label(self, labels: str) -> SortKey | None:
        prefix = f"{self._partition}:"
        partition_labels = [
            label for label in map(str.strip, labels.split(",")) if label.startswith(prefix)
        ]
        return (
            parse_sort_key(partition_labels[0].removeprefix(prefix))
            if len(partition_labels) == 1
            else None
        )

    def _check_cursor(
        self, after: Position, topic_id: str, head: int, first: Message | None
    ) -> None:
        """Compare the cursor's record or, if it was deleted, the topic id; raise on a mismatch."""
        if (
            after.fingerprint
            and first is not None
            and first.offset() == get_message_offset(after.sort_key)
        ):
            is_same_log = _compute_fingerprint(first) == after.fingerprint
        else:
            is_same_log = after.resume_state["topic"] == topic_id
        if not is_same_log:
            raise self._build_mismatch_error(after, head)

    def _check_gap(self, gaps: GapDetector, stop: int) -> None:
        if not self._topic.ignore_gaps and (offset := gaps.find_removed_offset(stop)) is not None:
            raise DataError(
                f"offset {offset} is not applied, and is missing from a compacted topic; the next "
                f"readable offset is {stop}",
                where=self._source,
                code="kafka-compacted",
                hint="Load a snapshot, and set the topic's cleanup.policy to delete.",
                remedies=[
                    SetOption(
                        "source.ignore-gaps",
                        purpose="If each record supersedes all earlier ones with its key",
                    ),
                    SeekCursor(
                        f"{self._partition}:{stop}",
                        purpose="To continue without the missing records",
                    ),
                ],
            )

    def _build_mismatch_error(self, after: Position, head: int) -> DataError:
        mismatch = (
            f"ends at offset {head}" if after.sort_key > (head, 0) else "contains other records"
        )
        return DataError(
            f"the cursor is at {after.display_name}, but this partition {mismatch}: the topic was "
            "recreated or truncated, or is another topic",
            where=self._source,
            code="log-mismatch",
            remedies=DIFFERENT_LOG_REMEDIES,
        )

    def _build_trimmed_error(self, first: int, oldest: int) -> DataError:
        last = oldest - 1
        subject = f"offset {first} is" if first == last else f"offsets {first} to {last} are"
        return DataError(
            f"{subject} not applied, and already deleted by retention",
            where=self._source,
            code="log-trimmed",
            hint="Load a snapshot, and increase the topic's retention.",
            remedies=[
                SeekCursor(
                    f"{self._partition}:{oldest}", purpose="To continue without the deleted records"
                )
            ],
        )


class SharedKafkaSource(KafkaSource):
    """A partition that is read only while `group` assigns it to this process."""

    def __init__(
        self,
        topic: TopicClient,
        partition: int,
        partition_count: int,
        group: ConsumerGroup,
        reader: DocumentReader,
    ) -> None:
        super().__init__(topic, partition, partition_count, reader)
        self._group = group

    def is_assigned(self) -> bool:
        """Return whether the partition is assigned to this process."""
        is_assigned = self._partition in self._group.get_assigned_partitions()
        if not is_assigned:
            self.check_access()  # An unassigned process must also detect added partitions.
        return is_assigned

    def close(self) -> None:
        """Leave the group, and close the topic's connections."""
        with closing(self._topic):
            self._group.leave_group()


def _compute_fingerprint(record: Message) -> str:
    return f"{crc32(record.value() or b''):08x}{record.timestamp()[1]:x}"
