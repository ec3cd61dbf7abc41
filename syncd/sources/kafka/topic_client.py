"""The Kafka requests for one topic. All its partitions share the connections."""

import re
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from typing import Any, NamedTuple

from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Message,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    ConfigResource,
    OffsetSpec,
    ResourceType,
)

from syncd.errors import ConfigError, Unavailable
from syncd.http.client import strip_url_secrets
from syncd.sources.kafka.client_factory import KafkaClientFactory

_URL = re.compile(r"kafka://([\w.:,\[\]-]+)/([\w.-]{1,249})/?", re.A | re.I)
_INITIAL_FETCH_SIZE = 2**16
_MAX_FETCH_SIZE = 2**22
_RECORD_OVERHEAD = 200
_POLL_SECONDS = 0.05


class TopicDescription(NamedTuple):
    """A topic's unique id and partition count."""

    id: str
    partitions: int


class TopicClient:
    """Reads metadata and records of the topic at `url`."""

    def __init__(
        self, url: str, settings: Mapping[str, str], timeout: float, ignore_gaps: bool = False
    ) -> None:
        self.ignore_gaps = ignore_gaps
        self.redacted_url = strip_url_secrets(url).rstrip("/")
        if not (parts := _URL.fullmatch(url)):
            hint = "Specify kafka://HOST:9092/TOPIC. Set credentials under auth."
            raise ConfigError(
                "the URL is not a valid Kafka topic URL",
                code="kafka-invalid-url",
                where=self.redacted_url,
                hint=hint,
            )
        self.name = parts[2]
        self.clients = KafkaClientFactory(
            self.redacted_url, {"bootstrap.servers": parts[1], **settings}
        )
        self._timeout = timeout
        self._admin_lock = threading.Lock()
        self._admin: AdminClient | None = None
        self._admin_errors: deque[KafkaError] = deque(maxlen=20)
        self._consumers: dict[str, Consumer] = {}
        """By isolation level."""
        self._consumer_errors: deque[KafkaError] = deque(maxlen=20)

    def describe_topic(self) -> TopicDescription:
        """Fetch the topic's id and partition count."""
        topics = TopicCollection([self.name])
        description = self._call_admin(
            lambda admin: admin.describe_topics(topics, request_timeout=self._timeout)
        )
        return TopicDescription(str(description.topic_id), len(description.partitions))

    def get_oldest_offset(self, partition: int) -> int:
        """Return the log start offset of `partition`."""
        return self._fetch_offset(partition, OffsetSpec.earliest())  # type: ignore[no-untyped-call]

    def get_head_offset(self, partition: int) -> int:
        """Return the last stable offset of `partition`, which excludes open transactions."""
        return self._fetch_offset(partition, OffsetSpec.latest())  # type: ignore[no-untyped-call]

    def get_high_watermark(self, partition: int) -> int:
        """Return the offset after the last record of `partition`, open transactions included."""
        offset_spec = OffsetSpec.latest()  # type: ignore[no-untyped-call]
        return int(
            self._list_offset(partition, offset_spec, IsolationLevel.READ_UNCOMMITTED).offset
        )

    def read_records(
        self, topic_id: str, partition: int, start: int, stop: int
    ) -> Iterator[tuple[int, Message]]:
        """Yield the committed records in a range, with their offsets.

        The consumer is unassigned between fetches, so several iterators can be interleaved.
        """
        size = _INITIAL_FETCH_SIZE
        while start < stop:
            records, start = self._fetch_records(partition, start, stop, size)
            if self.describe_topic().id != topic_id:
                raise Unavailable(
                    f"the topic was recreated while it was read: its id is no longer {topic_id}",
                    code="kafka-unavailable",
                    where=self.redacted_url,
                )
            yield from records
            size = min(size * 8, _MAX_FETCH_SIZE)

    def may_be_compacted(self) -> bool:
        """Return whether `cleanup.policy` includes compact, or the ACLs forbid reading it."""
        resource = ConfigResource(ResourceType.TOPIC, self.name)
        try:
            config = self._call_admin(
                lambda admin: admin.describe_configs([resource], request_timeout=self._timeout)
            )
        except ConfigError:
            return True
        return "cleanup.policy" not in config or "compact" in config["cleanup.policy"].value

    def find_by_timestamp(self, partition: int, timestamp: int) -> tuple[int, int]:
        """Return the offset and timestamp of the first record or marker at or after `timestamp`."""
        match = self._list_offset(partition, OffsetSpec.for_timestamp(timestamp))
        return match.offset, match.timestamp

    def read_timestamps(self, partition: int, start: int, stop: int) -> dict[int, int]:
        """Return the timestamp of each record in a range, aborted ones included, by offset."""
        timestamps: dict[int, int] = {}
        while start < stop:
            records, start = self._fetch_records(
                partition, start, stop, _MAX_FETCH_SIZE, "read_uncommitted"
            )
            timestamps |= {offset: record.timestamp()[1] for offset, record in records}
        return timestamps

    def close(self) -> None:
        """Close all connections. A later request reconnects."""
        consumers, self._consumers, self._admin = self._consumers, {}, None
        for consumer in consumers.values():
            consumer.close()

    def _fetch_offset(self, partition: int, offset_spec: OffsetSpec) -> int:
        return int(self._list_offset(partition, offset_spec).offset)

    def _list_offset(
        self,
        partition: int,
        offset_spec: OffsetSpec,
        isolation_level: IsolationLevel = IsolationLevel.READ_COMMITTED,
    ) -> Any:
        return self._call_admin(
            lambda admin: admin.list_offsets(
                {TopicPartition(self.name, partition): offset_spec},
                isolation_level=isolation_level,
                request_timeout=self._timeout,
            )
        )

    def _call_admin(self, send: Callable[[AdminClient], Mapping[Any, Future[Any]]]) -> Any:
        with self._admin_lock:
            if self._admin is None:
                self._admin = self.clients.create_client(AdminClient, self._admin_errors)
            admin, start_time = self._admin, time.monotonic()
            admin.poll(0)
            self._admin_errors.clear()
            try:
                (future,) = send(admin).values()
                while not wait([future], _POLL_SECONDS).done:
                    admin.poll(0)
                    self.clients.raise_if_disconnected(
                        self._admin_errors, time.monotonic() - start_time
                    )
                return future.result()
            except KafkaException as error:
                raise self.clients.translate_error(error.args[0]) from None

    def _fetch_records(
        self,
        partition: int,
        start: int,
        stop: int,
        size: int,
        isolation_level: str = "read_committed",
    ) -> tuple[list[tuple[int, Message]], int]:
        """Return about `size` bytes of records from `start`, and the next offset to fetch."""
        if isolation_level not in self._consumers:
            overrides = {"isolation.level": isolation_level}
            self._consumers[isolation_level] = self.clients.create_client(
                Consumer, self._consumer_errors, overrides
            )
        consumer = self._consumers[isolation_level]
        records: list[tuple[int, Message]] = []
        try:
            consumer.poll(0)
            self._consumer_errors.clear()
            consumer.assign([TopicPartition(self.name, partition, start)])
            while size > 0 and start < stop:
                record = self._poll_record(consumer)
                offset = record.offset() or 0
                if record.error() or offset >= stop:
                    if offset < stop:  # A new leader may not have caught up yet.
                        raise Unavailable(
                            f"the partition ends at offset {offset}, before the expected offset "
                            f"{stop}",
                            code="kafka-unavailable",
                            where=self.redacted_url,
                        )
                    return records, stop
                records.append((offset, record))
                start, size = offset + 1, size - len(record) - _RECORD_OVERHEAD
            return records, start
        except KafkaException as error:
            raise self.clients.translate_error(error.args[0]) from None
        finally:
            consumer.unassign()

    def _poll_record(self, consumer: Consumer) -> Message:
        """Return the next record, or the end-of-partition event."""
        start_time = time.monotonic()
        while True:
            if (record := consumer.poll(_POLL_SECONDS)) is not None:
                error = record.error()
                if error is None or error.code() == KafkaError._PARTITION_EOF:
                    return record
                # The library looks for the group's coordinator, though reading needs no group.
                if error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:
                    raise self.clients.translate_error(error)
            elapsed_seconds = time.monotonic() - start_time
            self.clients.raise_if_disconnected(self._consumer_errors, elapsed_seconds)
            if elapsed_seconds > self._timeout:
                raise Unavailable(
                    f"the broker sent no records within the timeout of {self._timeout:g} s",
                    code="kafka-unavailable",
                    where=self.redacted_url,
                )
