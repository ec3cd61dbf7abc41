"""The config of `Ldio:VersionObjectCreator`."""

from collections.abc import Callable
from dataclasses import field, fields
from typing import Annotated, Any

from pydantic_core import CoreSchema

from syncd.config.field_types import OneOrMore
from syncd.config.sections import SchemaWrapper, Section, add_limits, get_key, run_after, run_before
from syncd.terms import TermError
from syncd.transforms.versioning.property_paths import compile_property_path
from syncd.transforms.versioning.vocabulary import GENERATED_AT, VERSION_OF, expand_iri

VERSION_OBJECT_CREATOR = "Ldio:VersionObjectCreator"
_JAVA_CLASS_NAME = "be.vlaanderen.informatievlaanderen.ldes.ldi.VersionObjectCreator"


def is_version_creator(name: str) -> bool:
    """Return whether the transformer `name` is one of LDIO's names for the creator."""
    return name.lower() in (VERSION_OBJECT_CREATOR.lower(), _JAVA_CLASS_NAME.lower())


def _build_validator(parse: Callable[[str], str]) -> SchemaWrapper:
    def validate_text(text: str) -> str:
        try:
            return parse(text)
        except TermError as error:
            raise ValueError(f"cannot be read: {error}") from None

    return run_after(validate_text)


def _validate_path(text: str) -> str:
    compile_property_path(text)
    return text.strip()


def _validate_delimiter(delimiter: Any) -> Any:
    if delimiter is None:
        raise ValueError('has no value. In YAML a bare # begins a comment: write "#"')
    return delimiter


def _sort_types(types: list[str]) -> list[str]:
    return sorted(set(types))


Term = Annotated[str, _build_validator(expand_iri)]


class VersioningSettings(Section):
    """The transformer's settings. Cursor records store them under their keys."""

    member_type: Annotated[list[Term], add_limits(min_length=1), OneOrMore, run_after(_sort_types)]
    date_observed_property: Annotated[str, _build_validator(_validate_path)] | None = None
    delimiter: Annotated[str, add_limits(max_length=100), run_before(_validate_delimiter)] = "/"
    generated_at_property: Term = field(
        default=f"<{GENERATED_AT}>", metadata={"key": "generatedAt-property"}
    )
    version_of_property: Term = field(
        default=f"<{VERSION_OF}>", metadata={"key": "versionOf-property"}
    )
    keep_state: bool = False
    version_graph: Term | None = None
    keep_versions: Annotated[int, add_limits(ge=1)] | None = None

    @classmethod
    def build_schema(cls) -> CoreSchema:
        """Return the section's schema, preceded by the normalization of keys."""
        return run_before(cls._normalize_keys)(super().build_schema())

    @classmethod
    def _normalize_keys(cls, config: dict[str, Any]) -> dict[str, Any]:
        """Ignore case, hyphens and underscores in keys, and drop empty values, as LDIO does."""
        keys = {_normalize_key(key): key for key in map(get_key, fields(cls))}
        normalized: dict[str, Any] = {}
        for key, value in config.items():
            key = keys.get(_normalize_key(key)) or key
            if key in normalized:
                raise ValueError(f"specifies {key} twice")
            if value not in (None, "") or key == "delimiter" or key not in keys.values():
                normalized[key] = value
        return normalized


def _normalize_key(key: str) -> str:
    return key.lower().replace("-", "").replace("_", "")
