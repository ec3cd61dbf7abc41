"""Derives the Kafka client's properties from a pipeline's settings."""

import re
import shlex
import socket
import sys
from importlib.util import find_spec

from syncd.config.location_settings import SourceSettings, TargetSettings
from syncd.config.settings import PipelineSettings
from syncd.config.state_paths import compute_identity_hash
from syncd.errors import ConfigError

_TIMEOUT_SECONDS = 30.0
_LOOPBACK_URL = re.compile(r"(?:https?|kafka)://(?:localhost|127\.[\d.]+|\[::1\])(?:[:/]|$)", re.I)


def require_kafka_extra(location: str) -> None:
    """Raise `ConfigError` unless the Kafka client, which `location` needs, is installed."""
    if not find_spec("confluent_kafka"):
        # Another Python's pip would not find syncd installed, and fetch whatever has that name.
        hint = f"Install it: {shlex.quote(sys.executable)} -m pip install 'syncd[kafka]'"
        raise ConfigError(
            "a Kafka topic requires the kafka extra, which is not installed",
            code="kafka-extra-missing",
            where=location,
            hint=hint,
        )


def get_request_timeout(section: SourceSettings | TargetSettings) -> float:
    """Return the configured `timeout` of `section`, or the default for Kafka."""
    return section.timeout if section.is_set("timeout") else _TIMEOUT_SECONDS


def build_client_settings(
    pipeline: PipelineSettings, section: SourceSettings | TargetSettings | None = None
) -> dict[str, str]:
    """Return the client properties of `section`, by default the source.

    They come from `auth` and `tls`, overridden by those under `kafka`.
    """
    section = section or pipeline.source
    options = section.build_connection_options()
    if options.auth in ("digest", "bearer") or options.headers:
        hint = "Set user and password under auth, or set the client's properties under kafka."
        raise ConfigError(
            "Kafka does not support Digest, tokens or headers",
            code="kafka-invalid-setting",
            where=section.redacted_location,
            hint=hint,
        )
    overrides = {
        key: str(value).lower() if isinstance(value, bool) else value.value
        for key, value in (section.kafka or {}).items()
    }
    has_mechanism = any(key.startswith("sasl.mechanism") for key in overrides)
    derived = {
        "group.id": _compute_group_id(pipeline),
        "security.protocol": "SASL_SSL" if section.auth else section.tls and "SSL",
        "sasl.mechanism": section.auth and not has_mechanism and "PLAIN",
        "sasl.username": options.user,
        "sasl.password": options.secret,
        "ssl.ca.location": options.ca_file,
        "ssl.certificate.location": options.cert_file,
        "ssl.key.location": options.key_file or options.cert_file,
    }
    return {key: value for key, value in derived.items() if value} | overrides


def _compute_group_id(pipeline: PipelineSettings) -> str:
    """Return an id that is equal only for processes that write to the same cursor."""
    target = pipeline.target.redacted_location
    location = pipeline.target.get_identity()
    if pipeline.target.directory or _LOOPBACK_URL.match(target):
        location = f"{socket.gethostname()} {location}"
    return f"syncd-{compute_identity_hash(pipeline.name, location, pipeline.state_graph, 8)}"
