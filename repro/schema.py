"""Validated documents: the YAML that people write, and the JSON that we store."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import ErrorDetails, PydanticCustomError

from repro.errors import InputError, unknown
from repro.files import decode, write_text

MAX_YAML_BYTES = 1_000_000
# Indents, and the gap after a key. Pasted from a web page, these are often no-break spaces.
_LAYOUT_SPACES = re.compile(r"(?:^|(?<=:))[ \xa0]+", re.MULTILINE)
_STORED = "stored"  # the context in which our own files are validated


class Record(BaseModel):
    """An immutable document that we store. Keys from a later release are kept, and not read."""

    model_config = ConfigDict(extra="allow", frozen=True, allow_inf_nan=False, defer_build=True)


class Strict(Record):
    """One that people write. An unknown key is refused or, inside a stored record, left out."""

    model_config = ConfigDict(extra="forbid")

    @classmethod
    def has_key(cls, key: Any) -> bool:
        return key in cls.model_fields

    @classmethod
    def explain_unknown_key(cls, key: Any) -> str:
        return unknown("key", key, cls.model_fields)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, fields: Any, info: ValidationInfo) -> Any:
        if fields is None:  # a YAML key with nothing under it
            return {}
        if not isinstance(fields, dict):
            return fields
        if info.context == _STORED:
            return {key: value for key, value in fields.items() if cls.has_key(key)}
        for key in fields:
            if not cls.has_key(key):
                context = {"key": key, "message": cls.explain_unknown_key(key)}
                raise PydanticCustomError("unknown_key", "{message}", context)
        return fields


def matching(pattern: str, in_words: str) -> AfterValidator:
    """For text that must match a pattern. Its error is in words, and not the pattern itself."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"should be {in_words}, not '{text}'")
        return text

    return AfterValidator(check)


class UnknownValueError(InputError):
    """A stored record is whole, but holds a value that this version of repro does not know."""


Document = TypeVar("Document", bound=BaseModel)
Value = TypeVar("Value")


def overlaid(first: Document, *others: Document) -> Document:
    """The first document, with the keys that each of the others states. Later ones win."""
    stated = {key: getattr(layer, key) for layer in others for key in layer.model_fields_set}
    return first.model_copy(update=stated)


def names(given: str | Sequence[str] | None) -> list[str] | None:
    """The items of an option such as `--rows a,b`, which from Python may be a list."""
    if given is None:
        return None
    items = given.split(",") if isinstance(given, str) else given
    if not (stripped := [item.strip() for item in items if item.strip()]):
        raise InputError("a list of names is empty. Give names with commas between, as in a,b.")
    return stripped


def from_options(kind: type[Document], **options: Any) -> Document:
    """From a command's options, without those that were not given. An error names the option."""
    given = {key: value for key, value in options.items() if value is not None}
    try:
        return kind.model_validate(given)
    except ValidationError as errors:
        first = errors.errors()[0]
        if not first["loc"]:  # from Python, an option that there is not
            raise InputError(explain(first)) from None
        option = f"--{str(first['loc'][0]).replace('_', '-')} {first['input']}"
        raise InputError(f"{option}: {explain(first)}") from None


def explain(error: ErrorDetails) -> str:
    """One validation error in plain words, without its location."""
    if error["type"] == "literal_error":
        return unknown("value", error["input"], re.findall(r"'([^']*)'", error["ctx"]["expected"]))
    if error["type"] == "missing":
        return "this key is required."
    if error["type"] in ("model_type", "dict_type"):
        return "expected `key: value` entries."
    message = error["msg"].removeprefix("Value error, ").replace("Input should", "should")
    if isinstance(error["input"], str) and error["type"] != "value_error":
        message += f", not '{error['input']}'"
    return message.removesuffix(".") + "."


class TypedLoader(yaml.SafeLoader):
    """Types scalars as YAML does, and refuses a key that is given twice."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"'{key.value}' is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return node


class _TextLoader(TypedLoader):
    """Leaves scalars as text for the schema to type: `1e-3` can be a number, and `no` a name."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        start: [(tag, form) for tag, form in resolvers if tag.endswith((":null", ":merge"))]
        for start, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


def yaml_bytes(path: Path) -> bytes:
    if path.stat().st_size > MAX_YAML_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_YAML_BYTES:,} bytes for YAML.")
    return path.read_bytes()


def load_yaml(
    text: str, path: Path, loader_class: type[TypedLoader]
) -> tuple[Any, yaml.Node | None]:
    """A YAML file's content, and its tree of nodes, which know their lines."""
    try:
        loader = loader_class(text)
        node = loader.get_single_node()
        return node and loader.construct_document(node), node
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}, line {line}: {error.problem}.") from None
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise InputError(f"{path} is not readable YAML: {error}") from None


def read_yaml(path: Path, kind: type[Document]) -> Document:
    """Read and validate a YAML file. An error names the line."""
    text = _LAYOUT_SPACES.sub(lambda run: " " * len(run[0]), decode(yaml_bytes(path), path))
    content, node = load_yaml(text, path, _TextLoader)
    try:
        return kind.model_validate(content)
    except ValidationError as errors:
        first = errors.errors()[0]
        keys = [*first["loc"], first.get("ctx", {}).get("key")]
        location = f"{path}, line {_line_of(node, keys)}"
        if first["loc"]:
            location += ", " + ".".join(map(str, first["loc"]))
        raise InputError(f"{location}: {explain(first)}") from None


def _line_of(node: yaml.Node | None, keys: list[Any]) -> int:
    """The line of the deepest of these nested keys that the document has."""
    line = 0
    for wanted in keys:
        if isinstance(node, yaml.SequenceNode) and wanted in range(len(node.value)):
            node = node.value[wanted]
            line = node.start_mark.line
            continue
        for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
            if key.value == wanted:
                node, line = value, key.start_mark.line
    return line + 1


def read_json(path: Path, adapter: TypeAdapter[Value]) -> Value:
    """Read and validate a user's JSON file. An error names the entry."""
    try:
        return adapter.validate_json(decode(path.read_bytes(), path))
    except ValidationError as errors:
        first = errors.errors()[0]
        steps = (f"[{key}]" if isinstance(key, int) else f".{key}" for key in first["loc"])
        location = f"{path}, {''.join(steps).lstrip('.')}" if first["loc"] else path
        problem = first["msg"] if first["type"] == "json_invalid" else explain(first)
        raise InputError(f"{location}: {problem}") from None


def read_stored(
    path: Path,
    kind: type[Document],
    mend: str = "Restore it, or move its folder away to make it afresh.",
) -> Document:
    """Read a JSON document of ours, whose `format` field is its version."""
    try:
        fields = json.loads(path.read_bytes())
        if fields["format"] > kind.model_fields["format"].default:
            raise InputError(f"{path} was written by a newer release. Upgrade repro to read it.")
        return kind.model_validate(fields, context=_STORED)
    except ValidationError as errors:
        if all(error["type"] != "missing" for error in errors.errors()):
            first = errors.errors()[0]
            raise UnknownValueError(
                f"{path} is from another version of repro, or was edited. "
                f"{'.'.join(map(str, first['loc']))}: {explain(first)}"
            ) from None
    except (ValueError, KeyError, TypeError):
        pass
    raise InputError(f"{path} is damaged. {mend}")


def write_stored(path: Path, document: Record) -> None:
    """Write a JSON document of ours, atomically."""
    write_text(path, document.model_dump_json(indent=1) + "\n")
