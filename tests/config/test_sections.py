from dataclasses import FrozenInstanceError

import pytest

from syncd.config.loader import validate_settings
from syncd.config.serve_settings import ServeSettings
from syncd.config.settings import PipelineSettings
from syncd.errors import ConfigError


def build_pipeline(password="hunter2", **values):
    target = {
        "location": f"http://user:{password}@host/store",
        "auth": {"user": "user", "password": password},
        "headers": {"X-Key": password},
    }
    return validate_settings(PipelineSettings, {"source": "log", "target": target, **values})


def parse_size(size):
    values = {"directory": "logs", "max-patch-size": size}
    return validate_settings(ServeSettings, values).max_patch_size


def test_repr_contains_no_secret():
    pipeline = build_pipeline()
    assert pipeline.target.auth.read_secret() == "hunter2"
    assert "hunter2" not in f"{pipeline!r} {pipeline.target} {vars(pipeline.target.auth)}"
    assert "hunter2" not in repr(pipeline.target.headers)


def test_equality_compares_secrets_and_specified_keys():
    assert build_pipeline() == build_pipeline()
    assert build_pipeline().target.auth != build_pipeline("other").target.auth
    assert build_pipeline() != build_pipeline(poll="1s")


def test_replace_values_does_not_change_the_original():
    original = build_pipeline()
    changed = original.replace_values(poll=5.0)
    assert (changed.poll, changed.is_set("poll")) == (5.0, True)
    assert (original.poll, original.is_set("poll")) == (1.0, False)
    with pytest.raises(FrozenInstanceError):
        original.poll = 5.0


@pytest.mark.parametrize(
    ("size", "expected"),
    [(100, 100), ("100", 100), ("1.5k", 1500), ("64 mb", 64_000_000), ("2GiB", 2**31)],
)
def test_size_is_converted_to_bytes(size, expected):
    assert parse_size(size) == expected


@pytest.mark.parametrize("size", ["1,5GB", "1 GiB x", "1zb", "-1", "0", "3GiB", True])
def test_invalid_size_is_refused(size):
    with pytest.raises(ConfigError, match=r"^max-patch-size (must|should) be"):
        parse_size(size)
