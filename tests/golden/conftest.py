"""Restores a recorded scenario, whose layout `generate.py` describes, into a test's directory."""

import pytest

from tests.golden.scenario import Scenario


@pytest.fixture
def restore_scenario(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: Scenario(name, tmp_path)
