"""From annotations to the JSON Schemas of inputs."""

import collections.abc
import dataclasses
import enum
from typing import Any

from ._classes import family_of, fields_of
from ._values import PATH_KEY, WHAT_JSON_HOLDS, Unfit, hints_of, is_a_path_type, take_apart

SIMPLE = {type(None): "null", bool: "boolean", int: "integer", float: "number", str: "string"}
LISTS = (list, tuple, collections.abc.Sequence, collections.abc.Iterable, collections.abc.Collection)
PATH = {"type": "object", "properties": {PATH_KEY: {"type": "string"}}, "required": [PATH_KEY]}


def schema_of(hint: Any, around: tuple[Any, ...] = ()) -> dict[str, Any]:
    """A type that holds itself is checked down to where it comes again."""
    kind, arguments = take_apart(hint)

    def inner(own: Any) -> dict[str, Any]:
        return schema_of(own, (*around, hint))

    def record(fields: dict[str, Any], required: list[str]) -> dict[str, Any]:
        properties = {name: inner(own) for name, own in fields.items()}
        return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}

    def row(hints: list[Any]) -> dict[str, Any]:
        return {"type": "array", "prefixItems": [*map(inner, hints)], "minItems": len(hints), "maxItems": len(hints)}

    if kind == "Union":
        return {"anyOf": [inner(member) for member in arguments]}
    if kind == "Literal":
        return {"enum": [getattr(choice, "value", choice) for choice in arguments]}
    if hint in around or kind in (object, Any) or not isinstance(kind, type):
        return {}
    if kind in SIMPLE:
        return {"type": SIMPLE[kind]}
    if is_a_path_type(kind):
        return dict(PATH)
    if issubclass(kind, enum.Enum):
        return {"enum": [member.value for member in kind]}
    if dataclasses.is_dataclass(kind):
        fields = dataclasses.fields(kind)
        required = [
            own.name for own in fields if own.init and own.default is own.default_factory is dataclasses.MISSING
        ]
        is_in_a_family = len(family_of(kind)) > 1 or any(map(dataclasses.is_dataclass, kind.__bases__))
        return record(fields_of(kind), required) | {"additionalProperties": is_in_a_family}
    if hasattr(kind, "__required_keys__"):
        return record(hints_of(kind), sorted(kind.__required_keys__))
    if hasattr(kind, "_fields"):
        return row([hints_of(kind).get(name, object) for name in kind._fields])
    if kind is tuple and arguments and ... not in arguments:
        return row(list(arguments))
    if kind in LISTS:
        return {"type": "array"} | ({"items": inner(arguments[0])} if arguments else {})
    if kind is collections.Counter:
        return {"type": "object", "additionalProperties": {"type": "integer"}}
    if kind in (dict, collections.OrderedDict, collections.abc.Mapping):
        return {"type": "object"} | ({"additionalProperties": inner(arguments[1])} if arguments else {})
    raise Unfit(f"is of the type {kind.__name__}, which JSON cannot hold. Use {WHAT_JSON_HOLDS}")


def parts_of(hint: Any, around: tuple[Any, ...] = ()) -> list[Any]:
    """The classes that a value may hold, at any depth, with `object` for what is not known."""
    kind, arguments = take_apart(hint)
    if kind == "Literal" or hint is ... or hint in around:
        return []
    if dataclasses.is_dataclass(kind) or hasattr(kind, "__required_keys__") or hasattr(kind, "_fields"):
        arguments = tuple(hints_of(kind).values())
    elif not arguments and kind in (*LISTS, dict, Any):
        return [object]
    return [kind, *(part for own in arguments for part in parts_of(own, (*around, hint)))]
