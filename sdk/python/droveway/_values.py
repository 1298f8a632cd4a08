"""Python values to JSON, and back by their annotations.

Every task's container loads this too, so it suits Python 3.9, and imports a module only when a value needs it.
"""

from __future__ import annotations

import enum
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from pathlib import Path
    from typing import Any

PATH_KEY = "$path"
CLASS_KEY = "$class"
DEPTH_MAX = 100
WHAT_JSON_HOLDS = "None, booleans, numbers, str, list, tuple, dict with str keys, enums, dataclasses and pathlib.Path"


class Unfit(Exception):
    """A value that cannot be passed. `place` leads to it from the whole."""

    def __init__(self, what: str) -> None:
        self.what = what
        self.place = ""

    def describe(self, whole: str) -> str:
        return f"{whole}{self.place} {self.what}"


def is_a_path_type(hint: Any) -> bool:
    pathlib = sys.modules.get("pathlib")
    return pathlib is not None and is_a_class(hint) and issubclass(hint, pathlib.Path)


def is_a_class(hint: Any) -> bool:
    return isinstance(hint, type) and not hasattr(hint, "__origin__")


def escape_key(key: str) -> str:
    """A user's key never passes for the mark of a file or of a subclass."""
    return "$" + key if key.startswith("$") and key.lstrip("$") in ("path", "class") else key


def encode(value: Any, keep: Callable[[Path], str], as_is: tuple[type, ...] = (), depth: int = 0) -> Any:
    """`keep` stores a file or folder, and returns its reference."""

    def inner(step: object, item: Any) -> Any:
        try:
            return encode(item, keep, as_is, depth + 1)
        except Unfit as unfit:
            unfit.place = f"[{step!r}]{unfit.place}" if depth < 8 else ""
            raise

    if depth > DEPTH_MAX:
        raise Unfit(f"holds itself, or is nested over {DEPTH_MAX} deep, which JSON cannot hold")
    if isinstance(value, enum.Enum):
        value = value.value
    if isinstance(value, float) and value - value != 0:
        raise Unfit(f"is {value}, which JSON cannot hold. Use None or a str in its place")
    if isinstance(value, str) and not value.isascii() and value.encode(errors="ignore").decode() != value:
        raise Unfit("has a lone surrogate, which JSON cannot hold. Pass such bytes in a file, as a pathlib.Path")
    if value is None or isinstance(value, (str, int, float, *as_is)):
        return value
    if isinstance(value, (list, tuple)):
        return [inner(index, item) for index, item in enumerate(value)]
    if isinstance(value, dict):
        for key in value:
            if not isinstance(key, str):
                raise Unfit(f"has a key of the type {type(key).__name__}, which JSON cannot hold. Use str keys")
        return {escape_key(key): inner(key, item) for key, item in value.items()}
    if is_a_path_type(type(value)):
        if not value.exists():
            raise Unfit(f"is the path {value}, which does not exist. A Path carries its content; pass a name as a str")
        return {PATH_KEY: keep(value)}
    if hasattr(type(value), "__dataclass_fields__"):
        from ._classes import class_name, fields_of

        fields = {name: inner(name, getattr(value, name)) for name in fields_of(type(value))}
        # Its receiver may be annotated with the base.
        has_a_base = any(hasattr(base, "__dataclass_fields__") for base in type(value).__bases__)
        return {CLASS_KEY: class_name(type(value)), **fields} if has_a_base else fields
    raise Unfit(
        f"is of the type {type(value).__name__}, which JSON cannot hold. Convert it to one of {WHAT_JSON_HOLDS}"
    )


def hints_of(owner: Any) -> dict[str, Any]:
    """The annotations of a function or class. One that names what is not imported counts as `object`."""
    while hasattr(owner, "__wrapped__"):
        owner = owner.__wrapped__
    hints = {}
    for holder in reversed(getattr(owner, "__mro__", [owner])):
        scope = getattr(holder, "__globals__", None) or getattr(sys.modules.get(holder.__module__), "__dict__", {})
        for name, hint in getattr(holder, "__annotations__", {}).items():
            hints[name] = _evaluated(hint, scope) if _holds_a_text(hint) else hint
    return hints


def _holds_a_text(hint: Any) -> bool:
    is_a_text = isinstance(hint, str) or hasattr(hint, "__forward_arg__")
    return is_a_text or not is_a_class(hint) and any(map(_holds_a_text, getattr(hint, "__args__", ())))


def _evaluated(hint: Any, scope: dict[str, Any]) -> Any:
    import types
    import typing

    try:
        return typing.get_type_hints(types.SimpleNamespace(__annotations__={"": hint}), scope)[""]
    except (NameError, TypeError):
        return object


def take_apart(hint: Any) -> tuple[Any, tuple[Any, ...]]:
    """An annotation's class, or "Union" or "Literal", and its arguments."""
    for wrapped in ("__value__", "__supertype__"):
        if not isinstance(hint, type) and hasattr(hint, wrapped):
            return take_apart(getattr(hint, wrapped))
    origin, arguments = getattr(hint, "__origin__", hint), getattr(hint, "__args__", ())
    special = str(origin).rpartition(".")[2]
    if hasattr(hint, "__metadata__") or special in ("Required", "NotRequired", "ReadOnly", "Final"):
        return take_apart(arguments[0] if arguments else object)
    if type(hint).__name__ == "UnionType" or special.startswith("Union") and not is_a_class(hint):
        return "Union", arguments
    return ("Literal" if special == "Literal" else type(None) if hint is None else origin), arguments


def decode(value: Any, hint: Any, find: Callable[[str], Path]) -> Any:
    """`find` gives the file or folder of a reference."""
    if isinstance(value, dict) and PATH_KEY in value:
        return find(value[PATH_KEY])
    kind, arguments = take_apart(hint)
    if value is None:
        return None
    if kind == "Union":
        from ._classes import member_for

        return decode(value, member_for(value, arguments), find)
    if kind == "Literal":
        return next((choice for choice in arguments if getattr(choice, "value", choice) == value), value)
    if not isinstance(kind, type):
        kind = object
    if issubclass(kind, enum.Enum) or kind is float and type(value) is int:
        return kind(value)
    if isinstance(value, list):
        return _decode_list(value, kind, arguments, find)
    if isinstance(value, dict):
        return _decode_dict(value, kind, arguments, find)
    return kind(value) if is_a_path_type(kind) else value


def _decode_list(items: list[Any], kind: Any, arguments: tuple[Any, ...], find: Callable[[str], Path]) -> Any:
    if hasattr(kind, "_fields"):
        hints = hints_of(kind)
        return kind(*(decode(item, hints.get(kind._fields[index]), find) for index, item in enumerate(items)))
    if kind is tuple and len(arguments) == len(items) and ... not in arguments:
        return tuple(decode(item, arguments[index], find) for index, item in enumerate(items))
    hint = arguments[0] if arguments else object
    is_plain = hint in (str, int, float, bool)
    decoded = [item if is_plain and type(item) is hint else decode(item, hint, find) for item in items]
    return tuple(decoded) if kind is tuple else decoded


def _decode_dict(entries: dict[str, Any], kind: Any, arguments: tuple[Any, ...], find: Callable[[str], Path]) -> Any:
    if hasattr(kind, "__dataclass_fields__"):
        from ._classes import decode_dataclass

        return decode_dataclass(entries, kind, find)
    hints = hints_of(kind) if hasattr(kind, "__required_keys__") else {}
    key_hint, usual = (*arguments, object, object)[:2]
    decoded = {}
    for key, item in entries.items():
        if key == CLASS_KEY:
            continue
        name = key[1:] if key.startswith("$$") and escape_key(key) != key else key
        decoded[decode(name, key_hint, find)] = decode(item, hints.get(name, usual), find)
    if kind.__name__ == "defaultdict":
        raise Unfit("is annotated as a defaultdict, whose default JSON cannot hold. Annotate it as a dict")
    return kind(decoded) if issubclass(kind, dict) else decoded
