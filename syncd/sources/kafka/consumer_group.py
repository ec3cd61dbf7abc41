"""Consumer group membership, used only for the assignment of partitions to processes."""

import threading
from collections import deque
from contextlib import closing

from confluent_kafka import OFFSET_END, Consumer, KafkaError, KafkaException, TopicPartition

from syncd import event_log
from syncd.sources.kafka.topic_client import TopicClient

_JOIN_TIMEOUT_SECONDS = 5.0
_LEAVE_TIMEOUT_SECONDS = 5.0


class ConsumerGroup:
    """A group member that polls in its own thread, so a slow store never delays a rebalance."""

    def __init__(self, topic: TopicClient, pipeline: str) -> None:
        self._topic = topic
        self._pipeline = pipeline
        self._assigned_partitions: frozenset[int] = frozenset()
        self._thread: threading.Thread | None = None
        self._joined = threading.Event()
        self._leaving = threading.Event()

    def get_assigned_partitions(self) -> frozenset[int]:
        """Return this process's partitions. Joins the group first if necessary."""
        if self._thread is None or not self._thread.is_alive():
            consumer = self._topic.clients.create_client(Consumer, deque(maxlen=0))
            self._thread = threading.Thread(
                target=self._run_consumer, args=(consumer,), daemon=True
            )
            self._thread.start()
            self._joined.wait(_JOIN_TIMEOUT_SECONDS)
        return self._assigned_partitions

    def leave_group(self) -> None:
        """Leave the group, so that its partitions are reassigned."""
        if self._thread and not self._leaving.is_set():
            self._leaving.set()
            self._thread.join(_LEAVE_TIMEOUT_SECONDS)

    def _run_consumer(self, consumer: Consumer) -> None:
        event_log.bind_context(pipeline=self._pipeline)
        try:
            with closing(consumer):
                consumer.subscribe(
                    [self._topic.name], on_assign=self._on_assign, on_revoke=self._on_revoke
                )
                self._poll_consumer(consumer)
        except KafkaException as error:
            self._log_error(error.args[0])
        finally:
            self._assigned_partitions = frozenset()

    def _poll_consumer(self, consumer: Consumer) -> None:
        reported_codes = {KafkaError._PARTITION_EOF}
        while not self._leaving.is_set():
            message = consumer.poll(0.25)
            if message is not None and (error := message.error()):
                if error.fatal():
                    raise KafkaException(error)
                if error.code() not in reported_codes:
                    reported_codes.add(error.code())
                    self._log_error(error)

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._set_assignment(
            self._assigned_partitions | {assignment.partition for assignment in partitions}
        )
        self._joined.set()
        for assignment in partitions:
            assignment.offset = OFFSET_END
        consumer.incremental_assign(partitions)
        consumer.pause(partitions)

    def _on_revoke(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self._set_assignment(
            self._assigned_partitions - {assignment.partition for assignment in partitions}
        )

    def _set_assignment(self, partitions: frozenset[int]) -> None:
        if partitions != self._assigned_partitions:
            self._assigned_partitions = partitions
            event_log.info(
                "partitions_held", source=self._topic.redacted_url, partitions=sorted(partitions)
            )

    def _log_error(self, error: KafkaError) -> None:
        cause = self._topic.clients.translate_error(error).what
        event_log.warning("group_failed", source=self._topic.redacted_url, cause=cause)
