import uuid

import pytest

from tests.servers.fake_delta import FakeDelta


@pytest.fixture
def fake_delta():
    with FakeDelta() as server:
        yield server


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    from tests.servers.kafka import Kafka

    with Kafka(tmp_path_factory.mktemp("kafka")) as server:
        yield server


@pytest.fixture
def name():
    """For a log or a topic on a server that tests share."""
    return f"log-{uuid.uuid4().hex[:8]}"
