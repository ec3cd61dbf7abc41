"""Distinguishes offsets removed by compaction from offsets used by Kafka transactions.

A consumer receives neither. Aborted records are visible with `read_uncommitted`, and a lookup by
timestamp finds a transaction marker, so an offset that neither finds was removed.
"""

from functools import cached_property

from confluent_kafka import Message

from syncd.sources.kafka.topic_client import TopicClient


class GapDetector:
    """Follows the records of one partition, from `next_offset` on, during one read."""

    def __init__(self, topic: TopicClient, partition: int, next_offset: int) -> None:
        self._topic = topic
        self._partition = partition
        self._next_offset = next_offset
        self._max_timestamp = -1

    def add_record(self, offset: int, record: Message) -> None:
        """Account for a committed record, which may precede `next_offset`."""
        self._next_offset = max(self._next_offset, offset + 1)
        self._max_timestamp = max(self._max_timestamp, record.timestamp()[1])

    def find_removed_offset(self, stop: int) -> int | None:
        """Return the first offset between the last record and `stop` that may be compacted."""
        start = self._next_offset
        if start >= stop or not self._may_be_compacted:
            return None
        aborted_timestamps: dict[int, int] | None = None
        for offset in range(start, stop):
            if not (aborted_timestamps and offset in aborted_timestamps):
                match = self._topic.find_by_timestamp(self._partition, self._max_timestamp + 1)
                if match[0] == offset:
                    self._max_timestamp = match[1]
                    continue
            if aborted_timestamps is None:
                aborted_timestamps = self._topic.read_timestamps(self._partition, offset, stop)
            if offset not in aborted_timestamps:
                return offset
            self._max_timestamp = max(self._max_timestamp, aborted_timestamps[offset])
        return None

    @cached_property
    def _may_be_compacted(self) -> bool:
        return self._topic.may_be_compacted()
