"""`TransactionalProducer`: appends records to a topic atomically, and fences other writers."""

from collections import deque
from contextlib import suppress

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from syncd.errors import ConfigError, OutcomeUnknown, RequestTooLargeError, SyncdError
from syncd.sources.kafka.topic_client import TopicClient

_CONTENT_TYPE_HEADER = ("Content-Type", b"application/rdf-patch")
_ABORT_TIMEOUT_SECONDS = 5.0
_FENCED_CODES = (
    KafkaError._FENCED,
    KafkaError.PRODUCER_FENCED,
    KafkaError.INVALID_PRODUCER_EPOCH,
    KafkaError.INVALID_TXN_STATE,
)
DEFAULT_PRODUCER_SETTINGS = {
    "compression.type": "lz4",
    # No log_level suppresses the message of a fenced producer, which is raised as an error too.
    "log.queue": "true",
    "message.max.bytes": "1000000000",  # The broker's limit decides.
    "queue.buffering.max.messages": "0",
}


class TransactionalProducer:
    """Writes to partition 0 of `topic`.

    All syncd writers of a topic share one transactional id. So after `start`, either no other
    writer commits, or this one's next commit fails.
    """

    def __init__(self, topic: TopicClient, timeout: float) -> None:
        self._topic = topic
        self._timeout = timeout
        self._producer: Producer | None = None

    def start(self) -> bool:
        """Fence earlier producers, and end their transactions. Return false if already started."""
        if self._producer is not None:
            return False
        overrides = {"transactional.id": f"syncd-{self._topic.name}"}
        producer = self._topic.clients.create_client(Producer, deque(maxlen=20), overrides)
        try:
            producer.init_transactions(self._timeout)
        except KafkaException as error:
            raise self._topic.clients.translate_error(error.args[0]) from None
        self._producer = producer
        return True

    def commit_records(self, values: list[bytes]) -> int | None:
        """Commit `values`, and return the last one's offset, or `None` if it was fenced."""
        producer, errors, offsets = self._producer, list[KafkaError](), list[int]()
        assert producer is not None

        def record_delivery(error: KafkaError | None, message: Message) -> None:
            if error:
                errors.append(error)
            else:
                offsets.append(message.offset() or 0)

        try:
            producer.begin_transaction()
            for value in values:
                producer.produce(
                    self._topic.name,
                    value,
                    partition=0,
                    headers=[_CONTENT_TYPE_HEADER],
                    on_delivery=record_delivery,
                )
            producer.commit_transaction(self._timeout)
        except KafkaException as error:
            errors.append(error.args[0])
            self._abort_transaction()
            if any(cause.code() in _FENCED_CODES for cause in errors):
                return None
            raise self._translate_errors(errors) from None
        except BaseException:
            self._abort_transaction()
            raise
        return max(offsets)

    def close(self) -> None:
        """Discard the producer. `start` creates another."""
        self._producer = None

    def _abort_transaction(self) -> None:
        """An open transaction would block consumers until it times out."""
        producer, self._producer = self._producer, None
        assert producer is not None
        with suppress(KafkaException):
            producer.abort_transaction(_ABORT_TIMEOUT_SECONDS)

    def _translate_errors(self, errors: list[KafkaError]) -> SyncdError:
        codes, location = {error.code() for error in errors}, self._topic.redacted_url
        if codes & {KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE}:
            return RequestTooLargeError(
                "the patch exceeds the topic's max.message.bytes",
                code="kafka-record-too-large",
                where=location,
                hint="Increase the topic's max.message.bytes.",
            )
        if KafkaError.INVALID_RECORD in codes:
            return ConfigError(
                "the broker rejected a record as invalid, as it does in a compacted topic",
                code="kafka-target-unsuitable",
                where=location,
                hint="Set the topic's cleanup.policy to delete.",
            )
        error = self._topic.clients.translate_error(errors[0])
        if isinstance(error, ConfigError):
            return error
        return OutcomeUnknown(error.what, code=error.code, where=location, hint=error.hint)
