"""Kafka tests that need no broker."""

from contextlib import closing

import pytest

from syncd.config import source_factory
from syncd.config.kafka_settings import build_client_settings
from syncd.config.loader import validate_settings
from syncd.config.settings import PipelineSettings
from syncd.errors import ConfigError, Unavailable
from syncd.replication.cursor_record import CursorRecord
from syncd.replication.partition_standby import SharedStandby
from tests.servers.base import HOST, find_free_ports
from tests.support import run_cli


@pytest.fixture
def url():
    return f"kafka://{HOST}:{find_free_ports(1)[0]}/topic"


def build_settings(url, target="store", **source):
    return validate_settings(
        PipelineSettings, {"source": {"location": url, **source}, "target": target}
    )


def check_source(pipeline_settings):
    with closing(source_factory.open_sources(pipeline_settings, False)["topic"]) as log:
        log.check_access()


def test_missing_kafka_extra_is_reported(url, store, monkeypatch):
    monkeypatch.setattr("syncd.config.kafka_settings.find_spec", lambda _: None)
    result = run_cli("sync", url, "--to", store)
    assert result.code == 78 and "syncd[kafka]" in result.err


def test_partitions_cannot_start_at_the_end(url, store):
    result = run_cli("sync", url, "--to", store, "--partitions", "independent", "--start-at", "end")
    assert result.code == 78 and "added later" in result.err


def test_unreachable_broker_raises_unavailable_with_its_cause(url, capfd):
    with pytest.raises(Unavailable, match="refused"):
        check_source(build_settings(url))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    "form", ["kafka://{}", "kafka:///t", "kafka://{}/a/b", "kafka://me:sesame@{}/t", "amqp://{}/t"]
)
def test_invalid_url_is_rejected(form, store):
    result = run_cli("sync", form.format(f"{HOST}:{find_free_ports(1)[0]}"), "--to", store)
    assert result.code == 78 and "sesame" not in result.err


@pytest.mark.parametrize(
    "source",
    [
        {"kafka": {"isolation.level": "read_uncommitted"}},
        {"kafka": {"sasl.jaas.config": "password=sesame"}},
        {"kafka": {"sasl.password": "sesame", "security.protocol": "sesame"}},
        {"kafka": {"logger": "sesame", "no.such.setting": "1"}},
        {"auth": {"token": "sesame"}},
    ],
)
def test_bad_settings_are_refused_without_showing_secrets(url, source):
    with pytest.raises(ConfigError) as raised:
        check_source(build_settings(url, **source))
    assert "sesame" not in str(raised.value)


def test_password_enables_tls_by_default(url):
    auth = {"user": "me", "password": "sesame"}
    assert build_client_settings(build_settings(url, auth=auth))["security.protocol"] == "SASL_SSL"
    plaintext_settings = build_settings(
        url, auth=auth, kafka={"security.protocol": "SASL_PLAINTEXT"}
    )
    assert build_client_settings(plaintext_settings)["security.protocol"] == "SASL_PLAINTEXT"


def test_group_id_depends_on_the_target_store(url, monkeypatch):
    def get_group_id(hostname, target):
        monkeypatch.setattr("socket.gethostname", lambda: hostname)
        return build_client_settings(build_settings(url, target))["group.id"]

    assert get_group_id("a", "http://db.example/ds") == get_group_id("b", "http://db.example/ds/")
    assert get_group_id("a", "http://db.example/ds") != get_group_id("a", "http://db.example/other")
    for local in ("/var/lib/store", "http://localhost:3030/ds", "http://127.0.0.1:7878"):
        assert get_group_id("a", local) == get_group_id("a", local) != get_group_id("b", local)


def test_assigned_partition_starts_immediately_and_a_stalled_one_fails_over():
    is_assigned, now, records = False, 0, [CursorRecord(0, None, {}, writer="other")]
    standby = SharedStandby(lambda: is_assigned, seconds=30, clock=lambda: now)

    def should_wait():
        return standby.should_wait(records, lambda: True)

    assert should_wait()
    records = [records[0].copy_with_new_token()]
    assert should_wait()
    is_assigned = True
    assert not should_wait()
    is_assigned = False
    assert should_wait()
    now = 29
    assert should_wait()
    now = 31
    assert not should_wait() and not should_wait()
    records = [records[0].copy_with_new_token()]
    assert should_wait()
