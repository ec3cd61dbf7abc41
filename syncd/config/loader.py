"""Reads a YAML file, and validates settings."""

import os
import re
from collections.abc import Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

from pydantic_core import ValidationError

from syncd.config.sections import Section
from syncd.errors import ConfigError

DEFAULT_CONFIG = "/etc/syncd/syncd.yaml"
MAX_CONFIG_SIZE = 2**20
_MAX_VALUES = 200_000
_REFERENCE_HINT = "docs/reference/configuration.md lists the settings."
_VARIABLE = re.compile(r"\$(\$?)\{([^{}]*)\}")

Model = TypeVar("Model", bound=Section)


def read_yaml(path: str) -> dict[str, Any]:
    """Parse a configuration file and expand its `${VARIABLES}`."""
    import yaml

    class Loader(yaml.SafeLoader):
        in_config = False

        def compose_node(self, parent: Any, key: Any) -> Any:
            # YAML would read the position 1:17 as 77, and the password 0123 as 83. So the model
            # gets the text, except in a transformer's config, whose types it does not know.
            was_in_config = self.in_config
            self.in_config = was_in_config or getattr(key, "value", None) == "config"
            node: Any = super().compose_node(parent, key)
            if not self.in_config and node.tag.endswith((":int", ":float", ":timestamp")):
                node.tag = self.DEFAULT_SCALAR_TAG
            self.in_config = was_in_config
            return node

        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
            seen_keys = set()
            for key, value in node.value:
                # In {password:a} and {password: a,b}, YAML takes part of the secret for a key.
                start, end = key.end_mark, value.start_mark
                is_empty = value.value == "" and start.pointer <= end.pointer
                if is_empty and ":" not in start.buffer[start.pointer : end.pointer]:
                    problem = "a key has no value; put a space after each colon, and quote commas"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                if str(key.value) in seen_keys:
                    problem = f"{key.value} is specified twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen_keys.add(str(key.value))
            return super().construct_mapping(node, deep)

    try:
        with open(path, "rb") as file:
            content = file.read(MAX_CONFIG_SIZE + 1)
        if len(content) > MAX_CONFIG_SIZE:
            raise ConfigError(
                "the configuration is larger than the limit of 1 MiB",
                code="config-limit-exceeded",
                where=path,
            )
        document = _expand_variables(yaml.load(content, Loader), path, count())
    except OSError as error:
        hint = "Check the path, and that this user may read it."
        raise ConfigError(
            f"cannot read the configuration file: {error.strerror}",
            code="config-unreadable",
            where=path,
            hint=hint,
        ) from None
    except yaml.MarkedYAMLError as error:
        # The exception's text quotes the line, which may contain a secret.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = re.sub(r"'[^']{3,}'", "…", error.problem or "").removeprefix("but ")
        hint = "Indent with spaces, and quote values that contain any of : # * ! { }"
        raise ConfigError(
            f"invalid YAML: {problem}", code="config-invalid-yaml", where=path + line, hint=hint
        ) from None
    except (yaml.YAMLError, ValueError, RecursionError):
        hint = "Save it as UTF-8 text, with no deep nesting or impossible dates."
        raise ConfigError(
            "invalid YAML: the encoding, the nesting depth or a scalar value is invalid",
            code="config-invalid-yaml",
            where=path,
            hint=hint,
        ) from None
    if not isinstance(document, dict):
        raise ConfigError(
            "the configuration has no pipelines: key",
            code="invalid-setting",
            where=path,
            hint=_REFERENCE_HINT,
        )
    return document


def validate_settings(
    model: type[Model],
    fields: Mapping[str, Any],
    path: str = "",
    key: str = "",
    *,
    accept_attribute_names: bool = False,
    base_directory: str = "",
) -> Model:
    """Validate `fields`, which are under `key` in the file at `path`, if there is one.

    With `accept_attribute_names`, keys may have underscores in place of hyphens.
    Relative paths are resolved against the file's directory, or else against `base_directory`.
    """
    base = str(Path(path).absolute().parent) if path else base_directory
    try:
        return model.parse(fields, base, by_name=accept_attribute_names)
    except ValidationError as error:
        problems = [_describe_problem(problem, key, bool(path)) for problem in error.errors()[:5]]
        hint = "\n".join([*problems[1:], _REFERENCE_HINT])
        raise ConfigError(problems[0], code="invalid-setting", where=path, hint=hint) from None


def _describe_problem(problem: Any, key: str, in_file: bool) -> str:
    segments = [segment for segment in problem["loc"] if not re.search(r"\[|^bool$", str(segment))]
    if not in_file and segments[:1] == ["pipelines"]:
        segments = segments[2:]
    if problem["type"] == "extra_forbidden":  # A secret may follow a mistyped separator.
        segments[-1:] = [re.sub(r"(?s)([:=\s]).+", r"\1…", str(problem["loc"][-1]))]
    key_path = key + "".join(
        f"[{segment}]" if isinstance(segment, int) else f".{segment}" for segment in segments
    )
    message = {
        "extra_forbidden": "is not a known setting",
        "missing": "is required",
        "list_type": "should be a list, with a - before each item",
        "model_type": "should be a mapping, with entries written as key: value",
        "string_too_short": "is empty",
    }.get(problem["type"], problem["msg"].removeprefix("Value error, ").removeprefix("Input "))
    return f"{key_path.lstrip('.')} {message}".strip()


def _expand_variables(value: Any, path: str, counter: Iterator[int]) -> Any:
    if next(counter) > _MAX_VALUES:
        raise ConfigError(
            f"the configuration exceeds the limit of {_MAX_VALUES:,} values",
            code="config-limit-exceeded",
            where=path,
        )
    if isinstance(value, dict):
        return {key: _expand_variables(item, path, counter) for key, item in value.items()}
    if isinstance(value, list):
        return [_expand_variables(item, path, counter) for item in value]
    return (
        _VARIABLE.sub(lambda match: _resolve_variable(match, path), value)
        if isinstance(value, str)
        else value
    )


def _resolve_variable(match: re.Match[str], path: str) -> str:
    if match[1]:
        return match[0][1:]
    if match[2] not in os.environ:
        hint = "Set it, or write $${…} for the literal text."
        raise ConfigError(
            f"the variable {match[2]} is not set",
            code="config-variable-unset",
            where=path,
            hint=hint,
        )
    return os.environ[match[2]]
