"""`syncd check` on a `serve:` block."""

import json

import pytest

from tests.support import run_cli


def run_check(directory, **serve):
    config_file = directory / "syncd.yaml"
    config_file.write_text(json.dumps({"serve": {"directory": "logs", "listen": "0"} | serve}))
    return json.loads(run_cli("check", "--config", config_file, "--json").out)


@pytest.mark.parametrize(
    ("serve", "check_name", "code"),
    [
        ({"token-file": "short"}, "tokens", "serve-token-invalid"),
        ({"cert-file": "short"}, "tls", "serve-tls-invalid"),
        ({"listen": "0.0.0.0:0"}, "address", "serve-token-required"),
    ],
)
def test_invalid_setting_is_reported(tmp_path, serve, check_name, code):
    (tmp_path / "short").write_text("short")
    result = run_check(tmp_path, **serve)
    assert not result["ok"]
    assert result["checks"][check_name]["error"]["code"] == code


def test_valid_block_passes_also_beside_its_server(tmp_path, start_server):
    result = run_check(tmp_path)
    assert result["ok"]
    assert "in use" not in result["checks"]["address"]["finding"]
    assert not (tmp_path / "logs").exists()
    result = run_check(tmp_path, listen=str(start_server().base_url.port))
    assert result["ok"]
    assert "in use" in result["checks"]["address"]["finding"]
