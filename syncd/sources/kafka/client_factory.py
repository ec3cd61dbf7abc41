"""Creates Kafka clients, and translates their errors."""

import re
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException

from syncd.errors import ConfigError, SyncdError, Unavailable, truncate_text

Client = TypeVar("Client")

_DEFAULT_SETTINGS = {
    "client.id": "syncd",
    # Suppress librdkafka's output to stderr; errors arrive through error_cb.
    "log_level": "0",
    "fetch.wait.max.ms": "10",
    "fetch.queue.backoff.ms": "5",
    "queued.max.messages.kbytes": "4096",
    "reconnect.backoff.max.ms": "2000",
    "session.timeout.ms": "10000",
    "heartbeat.interval.ms": "1000",
}
_REQUIRED_SETTINGS = {
    "isolation.level": "read_committed",
    "auto.offset.reset": "error",
    "enable.auto.commit": "false",
    "enable.partition.eof": "true",
    "allow.auto.create.topics": "false",
    "check.crcs": "true",
    "partition.assignment.strategy": "cooperative-sticky",
}
# "All brokers are down" is reported before a host's second address has been tried.
BROKER_DOWN_TIMEOUT_SECONDS = 2.0
_SECRET_KEY = re.compile(r"password|secret|passphrase|key\.pem|jaas|oauthbearer\.config")
_ACCESS_ERROR_CODES = (
    KafkaError._AUTHENTICATION,
    KafkaError._SSL,
    KafkaError.SASL_AUTHENTICATION_FAILED,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
)


class KafkaClientFactory:
    """Creates clients for `source` with the user's librdkafka `settings`."""

    def __init__(self, source: str, settings: Mapping[str, str]) -> None:
        self.source = source
        for key, value in _REQUIRED_SETTINGS.items():
            if settings.get(key, value) != value:
                hint = "Omit it: syncd's delivery guarantees depend on it."
                raise ConfigError(
                    f"the Kafka setting {key} must be {value}, not "
                    f"{truncate_text(str(settings[key]))!r}",
                    code="kafka-invalid-setting",
                    hint=hint,
                )
        self._settings = {**_DEFAULT_SETTINGS, **settings, **_REQUIRED_SETTINGS}
        secrets = [value for key, value in settings.items() if value and _SECRET_KEY.search(key)]
        self._secrets = sorted(secrets, key=len, reverse=True)

    def create_client(
        self,
        client_class: Callable[[dict[str, Any]], Client],
        errors: deque[KafkaError],
        overrides: Mapping[str, str] | None = None,
    ) -> Client:
        """Return a client that appends its connection errors to `errors` when it is polled."""

        def record_error(error: KafkaError) -> None:
            # Repeats of "all brokers are down" would evict the cause from the bounded deque.
            if all(error.code() != recorded_error.code() for recorded_error in errors):
                errors.append(error)

        try:
            return client_class({**self._settings, **(overrides or {}), "error_cb": record_error})
        except (KafkaException, TypeError, ValueError) as error:
            cause = error.args[0]
            text = self._redact_secrets(
                cause.str() if isinstance(cause, KafkaError) else str(error)
            )
            raise ConfigError(
                f"the Kafka client rejected its settings: {text}",
                code="kafka-invalid-setting",
                where=self.source,
                hint="Under kafka:, use librdkafka's names, such as sasl.username, not Java's.",
            ) from None

    def raise_if_disconnected(self, errors: deque[KafkaError], elapsed_seconds: float) -> None:
        """Raise for a permanent error in `errors`; librdkafka would time out with no cause."""
        for error in errors:
            if error.code() in _ACCESS_ERROR_CODES:
                raise self.translate_error(error)
        are_brokers_down = any(error.code() == KafkaError._ALL_BROKERS_DOWN for error in errors)
        if are_brokers_down and elapsed_seconds > BROKER_DOWN_TIMEOUT_SECONDS:
            raise self.translate_error(errors[0])

    def translate_error(self, error: KafkaError) -> SyncdError:
        """Return the syncd error for `error`, with secrets redacted."""
        cause = self._redact_secrets(error.str())
        if error.code() in (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError.TOPIC_EXCEPTION):
            hint = "Check the topic's name, or create the topic."
            return ConfigError(
                "the topic does not exist on the broker",
                code="kafka-topic-not-found",
                where=self.source,
                hint=hint,
            )
        if error.code() in _ACCESS_ERROR_CODES:
            hint = "Check the auth, tls and kafka settings, and the topic's ACLs."
            return ConfigError(
                f"no access to Kafka: {cause}",
                code="kafka-access-denied",
                where=self.source,
                hint=hint,
            )
        hint = "Check that the broker is running, and whether it needs TLS or SASL."
        return Unavailable(
            f"a request to Kafka failed: {cause}",
            code="kafka-unavailable",
            where=self.source,
            hint=hint,
        )

    def _redact_secrets(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return truncate_text(text, 400)
