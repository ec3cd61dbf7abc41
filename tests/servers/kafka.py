"""A single Kafka node that is its own KRaft controller."""

import base64
import time
import uuid
from collections.abc import Iterable
from pathlib import Path

import trustme
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic, OffsetSpec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)

from . import maven
from .base import HOST, Server, ServerError, find_free_ports, run

PATCH = "application/rdf-patch"
USER, PASSWORD = "syncd", "open-sesame"
_TIMEOUT_SECONDS = 60

_CONFIGURATION = """\
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@{host}:{control_port}
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://{host}:{port},CONTROLLER://{host}:{control_port},\\
  SASL_SSL://{host}:{secure_port}
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL
sasl.enabled.mechanisms=PLAIN
listener.name.sasl_ssl.plain.sasl.jaas.config=\\
  org.apache.kafka.common.security.plain.PlainLoginModule required user_{user}="{password}";
ssl.keystore.type=PEM
ssl.keystore.location=broker.pem
log.dirs=data
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
log.cleaner.backoff.ms=200
log.cleaner.dedupe.buffer.size=4194304
# After kill -9, the node cannot register again until its old session has expired.
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=3000
"""
_LOGGING = """\
appender.out.type=Console
appender.out.name=out
appender.out.layout.type=PatternLayout
appender.out.layout.pattern=%d %p %m%n
rootLogger.level=INFO
rootLogger.appenderRef.out.ref=out
"""


class Kafka(Server):
    """Topics are created on first use, with one partition. A second port has TLS and SASL."""

    def __init__(self, directory: str | Path) -> None:
        super().__init__(directory)
        self.port, self.control_port, self.secure_port = find_free_ports(3)
        self.ca_file = self.directory / "ca.pem"

    @classmethod
    def install(cls) -> str:
        return maven.resolve_classpath(
            "kafka",
            "org.apache.kafka:kafka_2.13:4.1.1",
            "org.apache.logging.log4j:log4j-core:2.24.3",
            "org.apache.logging.log4j:log4j-slf4j-impl:2.24.3",
        )

    @property
    def bootstrap(self) -> str:
        """The value for `bootstrap.servers`."""
        return f"{HOST}:{self.port}"

    @property
    def url(self) -> str:
        """The broker's URL, to which a user adds `/TOPIC`."""
        return f"kafka://{self.bootstrap}"

    @property
    def secure_url(self) -> str:
        """Like `url`, for `USER` with `PASSWORD`, and a certificate that `ca_file` signed."""
        return f"kafka://{HOST}:{self.secure_port}"

    def create_topic(self, name: str, partitions: int = 1, config: dict | None = None) -> str:
        """Create an empty topic and return its URL."""
        self._call_admin_client("create_topics", [NewTopic(name, partitions, config=config or {})])
        self._wait_for_leaders(name, partitions)
        return f"{self.url}/{name}"

    def add_partitions(self, name: str, total: int) -> None:
        """Grow a topic to `total` partitions."""
        self._call_admin_client("create_partitions", [NewPartitions(name, total)])
        self._wait_for_leaders(name, total)

    def remove_topic(self, name: str) -> None:
        """Remove a topic, so that its name is free for a different one."""
        self._call_admin_client("delete_topics", [name])

    def trim_topic(self, name: str, offset: int, partition: int = 0) -> None:
        """Delete the records before `offset`, as retention does."""
        self._call_admin_client("delete_records", [TopicPartition(name, partition, offset)])

    def create_producer(self, settings: dict | None = None) -> Producer:
        """A producer, for keys and Kafka transactions."""
        return Producer({"bootstrap.servers": self.bootstrap, "log_level": 0, **(settings or {})})

    def send_records(
        self,
        name: str,
        values: Iterable[str | bytes | None],
        content_type: str | None = PATCH,
        partition: int = 0,
    ) -> None:
        """Append records in order, and return once the broker has them all."""
        producer = self.create_producer({"max.in.flight": 1, "queue.buffering.max.messages": 0})
        headers = {"Content-Type": content_type} if content_type else {}
        errors = []
        for value in values:
            producer.produce(
                name,
                value,
                partition=partition,
                headers=headers,
                on_delivery=lambda error, _: error and errors.append(error),
            )
        if producer.flush(_TIMEOUT_SECONDS) or errors:
            raise ServerError(f"not all records reached {name}: {errors[:1]}")

    def _call_admin_client(self, operation: str, arguments: list) -> None:
        admin = AdminClient({"bootstrap.servers": self.bootstrap, "log_level": 0})
        for future in getattr(admin, operation)(arguments).values():
            future.result(_TIMEOUT_SECONDS)

    def _wait_for_leaders(self, name: str, partitions: int) -> None:
        """The controller confirms a partition a little before the broker serves it."""
        admin = AdminClient({"bootstrap.servers": self.bootstrap, "log_level": 0})
        offset_specs = {
            TopicPartition(name, partition): OffsetSpec.latest() for partition in range(partitions)
        }
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while any(future.exception() for future in admin.list_offsets(offset_specs).values()):
            if time.monotonic() > deadline:
                raise ServerError(f"the partitions of {name} have no leader")
            time.sleep(0.05)

    def _prepare_command(self) -> list[str]:
        if not self.ca_file.exists():
            authority = trustme.CA()
            authority.cert_pem.write_to_path(self.ca_file)
            certificate = authority.issue_cert(HOST)
            # Kafka reads only PKCS #8 keys.
            key = load_pem_private_key(certificate.private_key_pem.bytes(), None)
            pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
            chain = certificate.cert_chain_pems[0].bytes()
            (self.directory / "broker.pem").write_bytes(pem + chain)
        text = _CONFIGURATION.format(host=HOST, user=USER, password=PASSWORD, **vars(self))
        (self.directory / "kafka.properties").write_text(text)
        (self.directory / "log4j2.properties").write_text(_LOGGING)
        # Log4j looks for its configuration on the class path.
        classpath = f".:{self.install()}"
        if not (self.directory / "data" / "meta.properties").exists():
            cluster = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
            arguments = ("format", f"--cluster-id={cluster}", "--config=kafka.properties")
            run(
                *maven.build_java_command(classpath, "kafka.tools.StorageTool", *arguments),
                cwd=self.directory,
            )
        self._earlier_starts = self._count_starts()
        return maven.build_java_command(classpath, "kafka.Kafka", "kafka.properties", heap="512m")

    def _is_ready(self) -> bool:
        # The port accepts connections before the broker serves them.
        return self._count_starts() > self._earlier_starts

    def _count_starts(self) -> int:
        if not self.log_file.exists():
            return 0
        return self.log_file.read_bytes().count(b"Kafka Server started")
