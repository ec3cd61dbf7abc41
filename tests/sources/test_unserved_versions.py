"""Versions that a Delta server lists and cannot serve."""

import pytest

from tests.support import build_patch, read_integer_objects, run_cli, run_remedy


@pytest.fixture
def pipeline(fake_delta, store, monkeypatch):
    monkeypatch.setattr("syncd.replication.retry._ATTEMPTS", 1)
    source = fake_delta.create_log("ds")
    for number in (1, 2, 3, 4):
        fake_delta.append("ds", build_patch(f"[A S P {number}]"))
    return source, "--to", store


@pytest.mark.slow
@pytest.mark.parametrize(
    ("response", "versions"),
    [((500, "error"), [2]), ((200, ""), [1]), ((404, ""), [4]), ((500, "error"), [2, 3])],
)
def test_skip_advances_past_the_version(fake_delta, pipeline, store, response, versions):
    fake_delta.inject_fault = lambda request: response if request in versions else None
    for version in versions:
        result = run_cli("sync", *pipeline)
        assert result.code == 75 and f"version {version}" in result.err
        assert run_remedy(result, "skip").code == 0
    fake_delta.append("ds", build_patch("[A S P 5]"))
    expected = [number for number in range(1, 6) if number not in versions]
    assert (run_cli("sync", *pipeline).code, read_integer_objects(store)) == (0, expected)
    assert run_cli("verify", *pipeline).code == 0


def test_seek_advances_past_the_version(fake_delta, pipeline, store):
    fake_delta.inject_fault = lambda request: (500, "error") if request == 2 else None
    assert run_cli("sync", *pipeline).code == 75
    assert run_cli("seek", *pipeline, "--at", "2").code == 0
    assert (run_cli("sync", *pipeline).code, read_integer_objects(store)) == (0, [1, 3, 4])


def test_skip_applies_a_version_that_is_served_again(fake_delta, pipeline, store):
    fake_delta.inject_fault = lambda request: (500, "error") if request == 2 else None
    result = run_cli("sync", *pipeline)
    fake_delta.inject_fault = lambda request: None
    assert "no longer rejected" in run_remedy(result, "skip").out
    assert (run_cli("sync", *pipeline).code, read_integer_objects(store)) == (0, [1, 2, 3, 4])


def test_outage_cannot_be_skipped(fake_delta, pipeline, store):
    fake_delta.inject_fault = lambda request: (503, "") if request == 2 else None
    assert "syncd skip" not in run_cli("sync", *pipeline).err
    assert (run_cli("skip", *pipeline, "--at", "1").code, read_integer_objects(store)) == (75, [1])
