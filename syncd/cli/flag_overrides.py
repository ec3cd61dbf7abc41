"""Applies flags to a configuration document, and formats them as arguments again."""

import os
from itertools import product
from typing import Any

from syncd.cli.flags import Flag
from syncd.http.redaction import redact_url

_OAUTH2_KEYS = (
    "token-url",
    "client-id",
    "client-secret",
    "client-secret-file",
    "scope",
    "audience",
)
_MUTUALLY_EXCLUSIVE_KEYS = {
    "poll": ["schedule"],
    "schedule": ["poll"],
    "password-file": ["password", "token", "token-file", *_OAUTH2_KEYS],
    "token-file": ["token", "type", "user", "password", "password-file", *_OAUTH2_KEYS],
    "client-secret-file": ["client-secret"],
    "token-url": ["type", "user", "password", "password-file", "token", "token-file"],
}


def apply_flags(document: dict[str, Any], flags: dict[Flag, Any]) -> dict[str, Any]:
    """Set the keys of `flags` in `document` and in each of its pipelines, and return it."""
    pipelines = document.get("pipelines")
    pipelines = pipelines if isinstance(pipelines, list) else []
    for pipeline, flag in product(pipelines, flags):
        _remove_conflicting_keys(pipeline, flag)
    for flag, value in flags.items():
        for section in [document] if flag.path.startswith("/") else pipelines:
            _set_key(section, flag.path.lstrip("/").split("/"), value)
    return document


def resolve_flag_paths(flags: dict[Flag, Any]) -> dict[Flag, Any]:
    """Return `flags` with absolute paths, since those of a file are relative to that file."""
    resolved = dict(flags)
    for flag, value in flags.items():
        if flag.metavar in ("FILE", "DIR"):
            is_list = isinstance(value, list)
            resolved[flag] = [*map(os.path.abspath, value)] if is_list else os.path.abspath(value)
        elif flag.metavar == "URL=FILE":
            pairs = (entry.rpartition("=") for entry in value)
            resolved[flag] = [f"{url}={path and os.path.abspath(path)}" for url, _, path in pairs]
    return resolved


def format_flag(flag: Flag, value: Any) -> list[str]:
    """Return the arguments that set `flag` to `value`, without secrets."""
    if isinstance(value, bool):
        return [f"--{flag.name}" if value else f"--no-{flag.name}"]
    arguments = []
    for item in value if isinstance(value, list) else [value]:
        arguments += [f"--{flag.name}", _redact_value(flag, str(item))]
    return arguments


def _remove_conflicting_keys(section: Any, flag: Flag) -> None:
    for key in flag.path.split("/")[:-1]:
        section = section.get(key) if isinstance(section, dict) else None
    if isinstance(section, dict):
        for key in _MUTUALLY_EXCLUSIVE_KEYS.get(flag.name, ()):
            section.pop(key, None)


def _set_key(section: Any, path: list[str], value: Any) -> None:
    if not isinstance(section, dict):
        return
    key, *remaining_path = path
    if not remaining_path:
        section[key] = value
        return
    subsection = section.get(key)
    if not isinstance(subsection, dict):
        shorthand_key = "files" if key == "snapshot" else "location"
        subsection = section[key] = {} if subsection is None else {shorthand_key: subsection}
    _set_key(subsection, remaining_path, value)


def _redact_value(flag: Flag, value: str) -> str:
    """Return `value` without secrets, including those that were passed to the wrong flag."""
    if flag.path.startswith("target/auth/") and flag.metavar == "FILE":
        return value if os.path.lexists(value) else flag.metavar
    if flag.name == "user":
        return value.partition(":")[0]
    return redact_url(value) if flag.metavar == "URL" else value
