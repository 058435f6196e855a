"""Strict pydantic models, loaded from YAML and dotted overrides, with errors that name the key."""

import reprlib
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from robot_datasets.errors import format_suggestion
from robot_rl.errors import ConfigError

BoundedCount = Annotated[int, Field(ge=1, le=8192)]
PositiveFloat = Annotated[float, Field(gt=0)]
NonNegativeFloat = Annotated[float, Field(ge=0)]
UnitInterval = Annotated[float, Field(ge=0, le=1)]
ObservationKeys = Annotated[tuple[str, ...], Field(min_length=1)]

MAX_FILE_BYTES = 256 * 1024
MAX_YAML_DEPTH = 20
MAX_YAML_NODES = 20_000
MAX_REPORTED_ERRORS = 8
_MAPPING_ERROR_TYPES = ("model_type", "dict_type", "model_attributes_type")


class StrictModel(BaseModel):
    """An immutable model that rejects unknown fields and non-finite numbers."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


ModelT = TypeVar("ModelT", bound=StrictModel)


def parse_config(schema: type[ModelT], fields: object, source: object) -> ModelT:
    """Validate `fields`. A ConfigError starts with `source`, the file or option that they came from."""
    try:
        return schema.model_validate(fields)
    except ValidationError as validation_error:
        # A misspelt key also makes the correct one missing, so unknown keys are reported first.
        errors = sorted(validation_error.errors(), key=lambda error: error["type"] != "extra_forbidden")
        descriptions = [_describe_error(schema, error) for error in errors[:MAX_REPORTED_ERRORS]]
        raise ConfigError(f"{source}: {' '.join(descriptions)}") from None


def apply_overrides(config: ModelT, overrides: Mapping[str, Any], source: object) -> ModelT:
    """Return a validated copy of `config`, with overrides such as {"update.discount": 0.9}."""
    fields = config.model_dump()
    for dotted_key, value in overrides.items():
        *parents, name = dotted_key.split(".")
        section = fields
        for parent in parents:
            if not isinstance(section.get(parent), dict):
                section[parent] = {}
            section = section[parent]
        section[name] = deepcopy(value)  # a later override may modify a part of it
    return parse_config(type(config), fields, source)


def parse_override(text: str, source: str) -> tuple[str, Any]:
    """Parse KEY=VALUE into a dotted key and a YAML value."""
    key, separator, value = text.partition("=")
    if separator:
        with suppress(yaml.YAMLError):
            yaml.load(value, _BoundedStringLoader)  # only to enforce its limits
            return key.strip(), yaml.safe_load(value)
    raise ConfigError(
        f"{source} takes KEY=VALUE with a YAML value, as in update.discount=0.95, but got {text[:100]!r}."
    )


def load_config_file(schema: type[ModelT], path: Path) -> ModelT:
    """Read and validate a user's YAML file."""
    if not path.is_file():
        raise ConfigError(f"{path} is not a file.")
    size = path.stat().st_size
    if size > MAX_FILE_BYTES:
        raise ConfigError(
            f"{path} has {size:,} bytes; the limit for a configuration file is {MAX_FILE_BYTES // 1024} kB."
        )
    try:
        with path.open("rb") as file:
            fields = yaml.load(file, _BoundedStringLoader)
    except yaml.YAMLError as error:
        single_line = " ".join(str(error).split())
        raise ConfigError(f"{path} is not valid YAML: {single_line}") from None
    return parse_config(schema, fields, path)


class _BoundedStringLoader(yaml.BaseLoader):
    """Limits a document's depth and size, rejects duplicate keys, and loads every scalar as a string.

    The schema converts the strings. YAML's implicit typing would read 010 as 8, and `no` as false.
    """

    _depth = 0
    _node_count = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self._depth > MAX_YAML_DEPTH or self._node_count > MAX_YAML_NODES:
            raise yaml.MarkedYAMLError(
                problem=f"it is too deep or too long; the limits are {MAX_YAML_DEPTH} levels "
                f"and {MAX_YAML_NODES:,} values",
                problem_mark=self.get_mark(),
            )
        previous_count = self._node_count
        self._depth += 1
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        # An alias returns an existing node, and counts as that node's entire subtree.
        if not hasattr(node, "subtree_size"):
            node.subtree_size = self._node_count - previous_count + 1
        self._node_count = previous_count + node.subtree_size
        return node

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        mapping = super().construct_mapping(node, deep)
        keys = set()
        for key_node, _ in node.value:
            if key_node.value in keys:
                raise yaml.MarkedYAMLError(
                    problem=f"the key {key_node.value!r} is given twice", problem_mark=key_node.start_mark
                )
            keys.add(key_node.value)
        return mapping


def _describe_error(schema: type[StrictModel], error: Mapping[str, Any]) -> str:
    """Describe one of pydantic's errors, by following its location through the schema."""
    keys: list[str] = []
    allowed_types: list[Any] = [schema]  # of the value at `keys`
    for component in map(str, error["loc"]):
        models = _select_models(allowed_types)
        if len(models) > 1:
            # The component is the tag of a discriminated union, which is not a key in the user's file.
            allowed_types = [model for model in models if _get_union_tag(model) == component]
        elif models:
            keys.append(component)
            fields = models[0].model_fields
            if component not in fields:
                return f"There is no setting {'.'.join(keys)!r}. {format_suggestion(component, fields)}"
            allowed_types = _flatten_union(fields[component].annotation)
        elif component != "[key]":
            keys.append(component)
            allowed_types = _get_element_types(allowed_types)
    return _describe_invalid_value(".".join(keys), allowed_types, error)


def _describe_invalid_value(key: str, allowed_types: list[Any], error: Mapping[str, Any]) -> str:
    value = error["input"]
    error_type = error["type"]
    if error_type == "value_error":
        cause = error["ctx"]["error"]
        return f"{key}: {cause}" if key else str(cause)
    if error_type == "missing":
        return f"{key} is missing."
    if error_type.startswith("union_tag"):
        tags = [_get_union_tag(model) for model in _select_models(allowed_types)]
        tag = error["ctx"].get("tag", "")
        if not tag:
            return f"{key}.kind is missing. {format_suggestion(tag, tags)}"
        return f"{key}.kind cannot be {reprlib.repr(tag)}. {format_suggestion(tag, tags)}"
    if error_type == "literal_error" and isinstance(value, str):
        literals = [annotation for annotation in allowed_types if get_origin(annotation) is Literal]
        choices = [choice for literal in literals for choice in get_args(literal)]
        return f"{key} cannot be {reprlib.repr(value)}. {format_suggestion(value, choices)}"
    expected = "Input should be `key: value` lines" if error_type in _MAPPING_ERROR_TYPES else error["msg"]
    return f"{key or 'The content'}: {expected}, and is {reprlib.repr(value)}."


def _select_models(annotations: list[Any]) -> list[type[StrictModel]]:
    classes = [annotation for annotation in annotations if isinstance(annotation, type)]
    return [cls for cls in classes if issubclass(cls, StrictModel)]


def _get_union_tag(model: type[StrictModel]) -> str:
    return model.model_fields["kind"].default


def _get_element_types(container_types: list[Any]) -> list[Any]:
    """Return the types of a tuple's elements or a dict's values."""
    element_types = []
    for container_type in container_types:
        arguments = [argument for argument in get_args(container_type) if argument is not ...]
        if arguments:
            element_types += _flatten_union(arguments[-1])
    return element_types


def _flatten_union(annotation: Any) -> list[Any]:
    """Return the members of a union, or the type itself, without Annotated metadata."""
    if get_origin(annotation) is Annotated:
        return _flatten_union(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [member for argument in get_args(annotation) for member in _flatten_union(argument)]
    return [annotation]
