"""Events reach the standard logger `syncd`, independently of structlog's global state."""

import contextvars
import subprocess
import sys

import structlog

from syncd import event_log


def test_record_has_event_fields_and_bound_context(caplog):
    def log_event():
        event_log.bind_context(pipeline="catalog")
        event_log.warning("left_out", count=2, cause="100%")
        assert structlog.contextvars.get_contextvars() == {}

    with structlog.testing.capture_logs() as application_events:
        contextvars.Context().run(log_event)
    (record,) = caplog.records
    expected_fields = {"pipeline": "catalog", "count": 2, "cause": "100%"}
    assert (record.name, record.levelname, record.event) == ("syncd", "WARNING", "left_out")
    assert record.fields == expected_fields
    assert record.getMessage() == f"left_out {expected_fields}"
    assert application_events == []


def test_structlog_is_imported_lazily_and_never_configured():
    program = """
import sys
from syncd import event_log
event_log.bind_context(pipeline="catalog")
event_log.info("below_the_level")
assert "structlog" not in sys.modules
event_log.warning("logged")
assert not sys.modules["structlog"].is_configured()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
