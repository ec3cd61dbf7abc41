"""`KafkaStorage`: a topic with one partition as the storage of a target.

A checkpoint repeats the state of all pipelines, so a new process reads the topic only from the
last one, and retention may delete all records before it.
"""

import random
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from io import BytesIO
from typing import NamedTuple

from syncd.errors import ConfigError, DataError, Unavailable
from syncd.formats.patch_frames import FrameError
from syncd.formats.transactions import Transaction
from syncd.log_store import patches
from syncd.log_store.patches import EPOCH, Head, NewPatch
from syncd.replication.log_target.kafka_producer import TransactionalProducer
from syncd.replication.log_target.storage import LogState, PatchBuilder
from syncd.sources.kafka.source import KafkaSource
from syncd.sources.kafka.topic_client import TopicClient

_CHECKPOINT_KEY = "topic-checkpoint"
_CHECKPOINT_HEADER = patches.format_state_header_name(_CHECKPOINT_KEY)
_CHECKPOINT_INTERVAL_SECONDS = 600.0
_CHECKPOINT_PART_SIZE = 2**17
_SMALL_STATE_SIZE = 4096
"""A state of up to this many characters is repeated in every Kafka transaction."""
_INITIAL_SCAN_COUNT = 16
_MAX_FENCED_DELAY_SECONDS = 0.5


class _ScanResult(NamedTuple):
    headers: dict[str, str]
    """The state headers from the last checkpoint in the range on."""
    head: Head | None


class KafkaStorage:
    """Implements `PatchStorage`. Each append is one Kafka transaction, with a record per patch."""

    def __init__(self, topic: TopicClient, timeout: float) -> None:
        self.name = topic.redacted_url
        self.state = LogState()
        self._topic = topic
        self._timeout = timeout
        self._producer = TransactionalProducer(topic, timeout)
        self._topic_id: str | None = None
        self._head = Head()
        self._next_offset = 0

    def exists(self) -> bool:
        """Return true. A missing topic is an error of the first request."""
        return True

    def create_log(self) -> None:
        """Do nothing, because a topic's replication and retention are the operator's choice."""

    def refresh_state(self) -> None:
        """Read the state headers of the records that were committed since the last call."""
        topic_id, partition_count = self._topic.describe_topic()
        if partition_count != 1:
            raise ConfigError(
                f"the target topic has {partition_count} partitions, and a patch log needs one",
                code="kafka-target-unsuitable",
                where=self.name,
                hint="Use a topic with one partition.",
            )
        stop = self._topic.get_head_offset(0)
        if (topic_id, stop) == (self._topic_id, self._next_offset):
            return
        oldest = self._topic.get_oldest_offset(0)
        if topic_id == self._topic_id and oldest <= self._next_offset <= stop:
            headers, head = self._scan_records(topic_id, self._next_offset, stop)
            if _CHECKPOINT_HEADER in headers:
                self.state = LogState()
            self.state.apply_headers(headers)
            self._head = head or self._head
        else:
            self._load_checkpoint(topic_id, oldest, stop)
        self._topic_id, self._next_offset = topic_id, stop

    def may_have_lost_cursors(self) -> bool:
        """Return whether retention has ever deleted the topic's last checkpoint."""
        return "trimmed" in self.state.get_group("topic")

    def check_complete(self) -> None:
        """Raise `DataError` if retention has deleted any record."""
        if oldest := self._topic.get_oldest_offset(0):
            raise DataError(
                "this command requires the entire target log, and retention has deleted its "
                "records "
                f"before offset {oldest}",
                code="target-incomplete",
                where=self.name,
                hint="Run it on a store that follows the topic, or write to a new topic.",
            )

    def check_writable(self) -> None:
        """Start a producer. A running writer is fenced, and starts its own again."""
        self._producer.start()

    def contains_patch(self, patch_id: str) -> bool:
        """Return false, because a topic has no index of ids."""
        return False

    def append_patches(self, build_patches: PatchBuilder) -> bool:
        """Commit the patches in one Kafka transaction. Return false if another writer fenced it."""
        if self._producer.start():
            try:
                self._wait_until_stable(self._topic.get_high_watermark(0))
            except BaseException:
                self._producer.close()
                raise
        self.refresh_state()
        if not (new_patches := build_patches(self._head)):
            return False
        if self._is_checkpoint_due():
            new_patches = self._add_checkpoint(new_patches)
        values, head = _encode_patches(new_patches, self._head)
        if (last_offset := self._producer.commit_records(values)) is None:
            time.sleep(random.uniform(0, _MAX_FENCED_DELAY_SECONDS))  # Lets the other one commit.
            return False
        for patch in new_patches:
            self.state.apply_patch(patch)
        self._head, self._next_offset = head, last_offset + 1
        if self._wait_until_stable(last_offset + 2) == last_offset + 2:
            self._next_offset += 1  # The only further offset is the commit marker.
        return True

    def read_transactions(self) -> Iterator[Transaction]:
        """Yield the transactions of the retained records."""
        source = KafkaSource(self._topic)
        start = source.locate_position(f"0:{self._topic.get_oldest_offset(0)}")
        return (entry.transaction for entry in source.read_entries(start))

    def close(self) -> None:
        """Close the producer and the other connections."""
        self._producer.close()
        self._topic.close()

    def _wait_until_stable(self, offset: int) -> int:
        """Wait until consumers can read up to `offset`, and return the last stable offset."""
        deadline, interval = time.monotonic() + self._timeout, 0.001
        while (stable_offset := self._topic.get_head_offset(0)) < offset:
            if time.monotonic() > deadline:
                raise Unavailable(
                    f"a transaction at offset {stable_offset} was still open after the timeout "
                    f"of {self._timeout:g} s",
                    code="kafka-unavailable",
                    where=self.name,
                    hint="Check the topic's other producers.",
                )
            time.sleep(interval := min(2 * interval, 0.5))
        return stable_offset

    def _load_checkpoint(self, topic_id: str, oldest: int, stop: int) -> None:
        """Scan backwards from `stop`, in growing ranges, to the last checkpoint."""
        headers: dict[str, str] = {}
        head, record_count = None, _INITIAL_SCAN_COUNT
        while stop > oldest and _CHECKPOINT_HEADER not in headers:
            start = max(stop - record_count, oldest)
            result = self._scan_records(topic_id, start, stop)
            headers, head = result.headers | headers, head or result.head
            stop, record_count = start, 4 * record_count
        self.state, self._head = LogState(), head or Head()
        if _CHECKPOINT_HEADER in headers or not oldest:
            self.state.apply_headers(headers)
        else:
            self.state.apply_patch(NewPatch(state={"topic-trimmed": "true"}))

    def _scan_records(self, topic_id: str, start: int, stop: int) -> _ScanResult:
        headers: dict[str, str] = {}
        head = None
        for _, record in self._topic.read_records(topic_id, 0, start, stop):
            with suppress(FrameError, ValueError):  # Another program wrote the record.
                head, state = patches.parse_headers(iter([record.value() or b""]), 0)
                if _CHECKPOINT_HEADER in state:
                    headers = {}
                headers |= state
        return _ScanResult(headers, head)

    def _is_checkpoint_due(self) -> bool:
        last_time = int(self.state.get_group("topic").get("checkpoint", "0").strip('"'))
        is_expired = abs(time.time() - last_time) >= _CHECKPOINT_INTERVAL_SECONDS
        return is_expired or not self.state.exceeds_size(_SMALL_STATE_SIZE)

    def _add_checkpoint(self, new_patches: list[NewPatch]) -> list[NewPatch]:
        """Put the whole state into the last patch and, if it is large, into further ones."""
        values = self.state.export_values()
        for patch in new_patches:
            values |= patch.state
        parts, size = [{_CHECKPOINT_KEY: str(int(time.time()))}], 0
        for key, value in values.items():
            if size > _CHECKPOINT_PART_SIZE:
                parts.append({})
                size = 0
            if key != _CHECKPOINT_KEY:
                parts[-1][key] = value
                size += len(key) + len(value)
        further_patches = [NewPatch(state=part, timestamp=EPOCH) for part in parts[1:]]
        return [*new_patches[:-1], replace(new_patches[-1], state=parts[0]), *further_patches]


def _encode_patches(new_patches: list[NewPatch], head: Head) -> tuple[list[bytes], Head]:
    """Return the record values that follow `head`, and the new head."""
    values, now = [], datetime.now(UTC)
    for patch in new_patches:
        previous_id, head = head.id, patches.create_next_head(head, patch.id, patch.timestamp, now)
        output = BytesIO()
        output.write(patches.format_chain_headers(head, previous_id))
        patches.write_extra_headers(output, patch)
        patches.write_transaction(output, patch.rows, patch.prefixes)
        values.append(output.getvalue())
    return values, head
