"""`syncd log` on a Kafka topic, against a real broker."""

import pytest

from tests.support import build_patch, run_cli


@pytest.mark.interop
def test_log_commands_read_a_topic_before_and_after_trimming(kafka, name):
    url = kafka.create_topic(name)
    kafka.send_records(
        name, [build_patch(f'[{row} S P "{row}"]') for row in "AD"] + [build_patch("[A S P S]")]
    )
    lines = run_cli("log", "list", url).out.splitlines()
    assert [line.split()[0] for line in lines] == ["0:1", "0:2", "0:3"]
    assert run_cli("log", "export", url, "--at", "0:1").out == '<urn:s> <urn:p> "A" .\n'
    assert run_cli("log", "restore", url, "--at", "0:2").out == build_patch("[D S P S]")
    kafka.trim_topic(name, 2)
    result = run_cli("log", "diff", url, "--from", "0:2")
    assert result.code == 65
    assert "--start-at 0:2" in result.err
    result = run_cli("log", "diff", url, "--from", "0:2", "--start-at", "0:2")
    assert result.out == build_patch("[A S P S]")
