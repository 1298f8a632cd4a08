"""The part of `_values` that is about dataclasses and unions. A container compiles it only if a value needs it."""

from __future__ import annotations

import enum
import os
import sys

from ._values import CLASS_KEY, PATH_KEY, Unfit, decode, hints_of, is_a_path_type, take_apart

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from pathlib import Path
    from typing import Any


def fields_of(hint: Any) -> dict[str, Any]:
    """The annotations of a dataclass's fields."""
    import dataclasses

    hints = hints_of(hint)
    return {field.name: hints[field.name] for field in dataclasses.fields(hint)}


def class_name(kind: Any) -> str:
    """As a container has it, which imports a script under the name of its file."""
    module = kind.__module__
    if module == "__main__":
        main = sys.modules[module]
        file = os.path.basename(os.path.realpath(getattr(main, "__file__", "")))
        module = getattr(main.__spec__, "name", file.removesuffix(".py"))
    return f"{module}.{kind.__qualname__}"


def family_of(kind: Any) -> list[Any]:
    """A class and all its subclasses."""
    return [kind, *(member for subclass in kind.__subclasses__() for member in family_of(subclass))]


def _class_for(entries: dict[str, Any], kind: Any) -> Any:
    """None if the value is of a class that is not `kind` and no subclass of it."""
    if CLASS_KEY not in entries:
        return kind
    return next((member for member in reversed(family_of(kind)) if class_name(member) == entries[CLASS_KEY]), None)


def _fits(value: Any, hint: Any) -> bool:
    kind, arguments = take_apart(hint)
    if kind == "Union":
        return any(_fits(value, member) for member in arguments)
    if kind == "Literal":
        return value in [getattr(choice, "value", choice) for choice in arguments]
    if not isinstance(kind, type) or kind.__name__ in ("Any", "object"):
        return True
    if isinstance(value, dict) and PATH_KEY in value:
        return is_a_path_type(kind)
    if issubclass(kind, enum.Enum):
        return value in [member.value for member in kind]
    if hasattr(kind, "__dataclass_fields__"):
        if isinstance(value, dict) and CLASS_KEY in value:
            return _class_for(value, kind) is not None
        fields = fields_of(kind)
        return isinstance(value, dict) and all(key in fields and _fits(value[key], fields[key]) for key in value)
    if isinstance(value, list) and len(arguments) == 1 and not all(_fits(item, arguments[0]) for item in value):
        return False
    kind = list if issubclass(kind, tuple) else dict if issubclass(kind, dict) else kind
    return isinstance(value, (int, float) if kind is float else kind)


def member_for(value: Any, members: tuple[Any, ...]) -> Any:
    fitting = [member for member in members if _fits(value, member)]
    classes = [member for member in fitting if hasattr(member, "__dataclass_fields__")]
    exact = [member for member in classes if fields_of(member).keys() == value.keys()]
    if len(exact) > 1:
        names = " and ".join(member.__name__ for member in exact)
        raise Unfit(f"fits both {names}. Give each a field with a Literal of its own")
    return next(iter(exact or [member for member in fitting if member is type(value)] or fitting), object)


def decode_dataclass(entries: dict[str, Any], annotated: Any, find: Callable[[str], Path]) -> Any:
    kind = _class_for(entries, annotated)
    if kind is None:
        raise Unfit(f"is a {entries[CLASS_KEY]}, which is not known as a {annotated.__name__} here. Import its module")
    fields = fields_of(kind)
    for name in entries.keys() - fields.keys() - {CLASS_KEY}:
        raise Unfit(f"has the field `{name}`, which {kind.__name__} lacks. Annotate it with its own class")
    values = {name: decode(item, fields[name], find) for name, item in entries.items() if name != CLASS_KEY}
    made = kind(**{name: item for name, item in values.items() if kind.__dataclass_fields__[name].init})
    # `__post_init__` has run once already, where the value was made.
    for name, item in values.items():
        object.__setattr__(made, name, item)
    return made
