"""A row that the store rejects is reported with its own line."""

import pytest

from tests.support import build_patch, run_cli


@pytest.mark.parametrize("line_break", ["\n", "\r\n"])
def test_error_and_dead_letter_name_the_line_of_the_rejected_row(log, store, line_break):
    patch = build_patch("[A S P 1] [A S P 2 / A S P <urn:%zz> / A S P 3] [A S P 4]")
    (log / "patch-1").write_bytes(patch.replace("\n", line_break).encode())
    result = run_cli("sync", log, "--to", store)
    assert result.code == 65 and "line 4; the first rejected row is on line 6" in result.err
    assert run_cli("sync", log, "--to", store, "--ignore-bad-tuples").code == 0
    assert "line 6" in run_cli("status", log, "--to", store, "--skipped").out
