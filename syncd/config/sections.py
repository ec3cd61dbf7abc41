"""The base class of settings sections, which pydantic-core validates.

pydantic itself is not used: its import and schema generation take a third of a short command.
"""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import MISSING, Field, FrozenInstanceError, dataclass, fields
from functools import cache, partial
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Literal, Self, Union, cast, get_args, get_origin

from pydantic_core import CoreSchema, SchemaValidator, core_schema

SchemaWrapper = Callable[[Any], CoreSchema]
"""The metadata of an `Annotated` setting: it receives the schema of what precedes it."""

_SCALAR_SCHEMAS: dict[Any, CoreSchema] = {
    Any: core_schema.any_schema(),
    bool: core_schema.bool_schema(),
    float: core_schema.float_schema(),
    int: core_schema.int_schema(),
    str: core_schema.str_schema(coerce_numbers_to_str=True),
}


def run_before(function: Callable[[Any], Any]) -> SchemaWrapper:
    """Return metadata that applies `function` to the input, before its type is validated."""
    return partial(core_schema.no_info_before_validator_function, function)


def run_after(function: Callable[[Any], Any]) -> SchemaWrapper:
    """Return metadata that applies `function` to the validated value."""
    return partial(core_schema.no_info_after_validator_function, function)


def run_with_base(function: Callable[[str, str], str]) -> SchemaWrapper:
    """Return metadata that applies `function` to the validated value and the base directory."""
    return partial(
        core_schema.with_info_after_validator_function,
        lambda value, info: function(value, info.context),
    )


def add_limits(**limits: int) -> SchemaWrapper:
    """Return metadata that sets `limits`, such as `min_length`. It must follow the type."""
    return lambda schema: schema | limits


class Section:
    """Immutable settings, declared as dataclass fields. The `repr` omits them: some are secret."""

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]
    _set_names: set[str]

    def __init_subclass__(cls) -> None:
        dataclass(cls, init=False, repr=False, eq=False)  # Generating methods is slow.

    def __setattr__(self, name: str, value: Any) -> None:
        raise FrozenInstanceError(f"cannot assign to field {name!r}")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    @classmethod
    def parse(cls, values: Mapping[str, Any], base: str = "", by_name: bool = False) -> Self:
        """Return the section for `values`, with paths relative to `base`.

        With `by_name`, attribute names are accepted as keys. Raises `ValidationError`.
        """
        validator = _build_validator(cast(Any, cls))  # To mypy, `__eq__` makes `cls` unhashable.
        section: Self = validator.validate_python(values, context=base, by_name=by_name)
        return section

    @classmethod
    def build_schema(cls) -> CoreSchema:
        """Return the schema that converts a mapping to an instance."""
        schemas = {}
        for field in fields(cls):
            schema = _build_schema(field.type)
            if field.default is not MISSING or field.default_factory is not MISSING:
                factory = partial(get_default, field)
                schema = core_schema.with_default_schema(schema, default_factory=factory)
            schemas[field.name] = core_schema.model_field(schema, validation_alias=get_key(field))
        mapping = core_schema.model_fields_schema(schemas, extra_behavior="forbid")
        return run_after(cls._create_instance)(mapping)

    @classmethod
    def _create_instance(cls, result: tuple[dict[str, Any], None, set[str]]) -> Self:
        values, _, set_names = result
        section = cls()
        vars(section).update(values, _set_names=set_names)
        section._validate_keys()
        return section

    def _validate_keys(self) -> None:
        """Raise `ValueError` if the values, each of them valid, conflict."""

    def is_set(self, name: str) -> bool:
        """Return whether the attribute `name` was specified, even if with its default value."""
        return name in self._set_names

    def replace_values(self, **values: Any) -> Self:
        """Return a copy that has `values`, which are not validated."""
        section = copy(self)
        vars(section).update(values, _set_names={*self._set_names, *values})
        return section

    def to_json(self) -> dict[str, Any]:
        """Return the non-default settings by key, as cursor records store them."""
        return {
            get_key(field): copy(value)
            for field in fields(self)
            if (value := getattr(self, field.name)) != get_default(field)
        }


def get_key(field: Field[Any]) -> str:
    """Return the key of `field`: the `key` in its metadata, or else its name with hyphens."""
    return str(field.metadata.get("key", field.name.replace("_", "-")))


def get_default(field: Field[Any]) -> Any:
    """Return the default value of `field`, or `None` if it is required."""
    if field.default_factory is not MISSING:
        return field.default_factory()
    return None if field.default is MISSING else field.default


@cache
def _build_validator(section_type: type[Section]) -> SchemaValidator:
    return SchemaValidator(section_type.build_schema(), {"hide_input_in_errors": True})


def _build_schema(annotation: Any) -> CoreSchema:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        schema = _build_schema(arguments[0])
        for wrap_schema in arguments[1:]:
            schema = wrap_schema(schema)
        return schema
    if origin in (Union, UnionType):
        choices: list[Any] = [_build_schema(item) for item in arguments if item is not NoneType]
        schema = core_schema.union_schema(choices)
        return core_schema.nullable_schema(schema) if NoneType in arguments else schema
    if origin is Literal:
        return core_schema.literal_schema(list(arguments))
    if origin is list:
        return core_schema.list_schema(*map(_build_schema, arguments))
    if origin is dict:
        return core_schema.dict_schema(*map(_build_schema, arguments))
    return _SCALAR_SCHEMAS.get(annotation) or annotation.build_schema()
