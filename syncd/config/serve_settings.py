"""The `serve:` block, which also holds the flags of `syncd serve`."""

import re
import shlex
import sys
from dataclasses import field
from datetime import timedelta
from importlib.util import find_spec
from typing import Annotated, Any, Literal

from syncd.config.connection_settings import AuthSettings
from syncd.config.field_types import Address, FilePath, OneOrMore, parse_duration
from syncd.config.sections import Section, add_limits, run_before
from syncd.errors import ConfigError
from syncd.server.options import DEFAULT_MAX_PATCH_SIZE, DEFAULT_PORT, ServerOptions

_MAX_RETENTION_SECONDS = 1000 * 365 * 86400
_BYTES_BY_UNIT = {
    prefix + suffix: base**exponent * factor
    for exponent, prefix in enumerate("kmgtpe", 1)
    for suffix, base, factor in (
        ("", 1000, 1),
        ("b", 1000, 1),
        ("ib", 1024, 1),
        ("bit", 1000, 1 / 8),
        ("ibit", 1024, 1 / 8),
    )
} | {"": 1, "b": 1, "bit": 1 / 8}


def _parse_size(value: Any) -> int:
    match = re.fullmatch(r"(\d{0,20}\.?\d{1,20})\s*([a-z]*)", str(value).strip().lower())
    if not match or match[2] not in _BYTES_BY_UNIT:
        raise ValueError("must be a number of bytes, or a size with its unit, such as 64MiB")
    return int(float(match[1]) * _BYTES_BY_UNIT[match[2]])


_PatchSize = Annotated[int, add_limits(gt=0, le=2**31), run_before(_parse_size)]
_Retention = Annotated[float, add_limits(le=_MAX_RETENTION_SECONDS), run_before(parse_duration)]


class ServeSettings(Section):
    """The settings of the log server."""

    directory: FilePath
    listen: Address = str(DEFAULT_PORT)
    token_file: FilePath | None = None
    read_token_file: FilePath | None = None
    cert_file: FilePath | None = None
    key_file: FilePath | None = None
    allow_plaintext: bool = False
    allow_anonymous: Literal["read", "write"] | None = None
    allow_hosts: Annotated[list[str], OneOrMore] = field(default_factory=list)
    max_patch_size: _PatchSize = DEFAULT_MAX_PATCH_SIZE
    retention: _Retention | None = None

    def _validate_keys(self) -> None:
        if self.key_file and not self.cert_file:
            raise ValueError("key-file requires cert-file, which is not set")

    def build_options(self) -> ServerOptions:
        """Return the server's options, with the tokens read from their files."""
        if not (find_spec("starlette") and find_spec("uvicorn")):
            raise ConfigError(
                "the log server requires the serve extra, which is not installed",
                code="serve-extra-missing",
                hint=f"Install it: {shlex.quote(sys.executable)} -m pip install 'syncd[serve]'",
            )
        host, _, port = self.listen.rpartition(":")
        return ServerOptions(
            self.directory,
            host=host.strip("[]") or ServerOptions.host,
            port=int(port),
            token=_read_token(self.token_file),
            read_token=_read_token(self.read_token_file),
            cert_file=self.cert_file,
            key_file=self.key_file,
            allow_plaintext=self.allow_plaintext,
            allow_anonymous=self.allow_anonymous,
            allow_hosts=tuple(self.allow_hosts),
            max_patch_size=self.max_patch_size,
            retention=timedelta(seconds=self.retention) if self.retention else None,
        )


def _read_token(path: str | None) -> str | None:
    return None if path is None else AuthSettings.parse({"token-file": path}).read_secret()
