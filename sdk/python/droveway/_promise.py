"""What a task's result or a workflow's input is while the graph is being made: an expression that will give it."""

import dataclasses
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from ._classes import fields_of
from ._places import error_here
from ._values import Unfit, encode, escape_key, hints_of, take_apart

OPEN = "${{"
FILES_OF_THE_RUN = "_inputs"


@dataclass(frozen=True)
class Expression:
    text: str
    needs: frozenset[str]
    """The nodes that it reads, and FILES_OF_THE_RUN if it may hold one."""
    hint: Any
    origin: str
    """For messages."""
    map: str | None = None
    """The node, if this is the whole output of a map."""


def _no_file(_path: object) -> NoReturn:
    raise Unfit("is a Path")


def expression_of(value: Any) -> Expression:
    """Of a promise, or of a single constant."""
    if isinstance(value, Promise):
        return value._expression
    try:
        constant = encode(value, _no_file)
    except Unfit:
        constant = []
    if isinstance(constant, list | dict):
        raise error_here(f"a {type(value).__name__} cannot be combined with a task's result here. Do it in a task")
    text = json.dumps(constant).replace("}", "\\u007d")
    return Expression(f"({text})" if text.startswith("-") else text, frozenset(), type(value), text)


def condition_of(value: Any) -> Expression:
    test = expression_of(value)
    if take_apart(test.hint)[0] not in (bool, object, Any):
        way_out = "Compare it, as with `(x > 0)` or `(x != None)`"
        raise error_here(f"a condition must be a bool, and {test.origin} is none. {way_out}")
    return test


def template_of(value: Any, needs: set[str]) -> Any:
    """Encoded JSON as the workflow has it, where only promises are expressions. Their needs are added to `needs`."""
    if isinstance(value, Promise):
        needs |= value._expression.needs
        return f"{OPEN} {value._expression.text} }}}}"
    if isinstance(value, str):
        return value.replace(OPEN, "${{ '$' }}{{")
    if isinstance(value, list):
        return [template_of(item, needs) for item in value]
    if isinstance(value, dict):
        return {key: template_of(item, needs) for key, item in value.items()}
    return value


def _operator(symbol: str, hint: Any = object, is_reflected: bool = False) -> Callable[[Any, Any], Any]:
    def apply(self: "Promise", other: Any) -> "Promise":
        left, right = self._expression, expression_of(other)
        if is_reflected:
            left, right = right, left
        text = f"({left.text} {symbol} {right.text})"
        return Promise(Expression(text, left.needs | right.needs, hint, self._expression.origin))

    return apply


def _logic(form: str) -> Callable[[Any, Any], Any]:
    def apply(self: "Promise", other: Any) -> "Promise":
        left, right = condition_of(self), condition_of(other)
        return Promise(Expression(form.format(left.text, right.text), left.needs | right.needs, bool, left.origin))

    return apply


def _refusal(doing: str, way_out: str) -> Callable[..., NoReturn]:
    def refuse(self: "Promise", *_args: Any, **_kwargs: Any) -> NoReturn:
        raise error_here(f"{self._expression.origin} is known only when the workflow runs, so {doing}. {way_out}")

    return refuse


IN_A_TASK = "Pass it to a task, and do that there"


class Promise:
    """To a type checker it is the value itself."""

    __slots__ = ("_expression",)

    def __init__(self, expression: Expression) -> None:
        self._expression = expression

    def __repr__(self) -> str:
        return f"<{self._expression.origin}>"

    def _part(self, key: Any, hint: Any) -> "Promise":
        whole, index = self._expression, expression_of(escape_key(key) if isinstance(key, str) else key)
        return Promise(Expression(f"{whole.text}[{index.text}]", whole.needs | index.needs, hint, whole.origin))

    def __getitem__(self, key: Any) -> "Promise":
        kind, arguments = take_apart(self._expression.hint)
        return self._part(key, arguments[-1] if kind in (list, dict) and arguments else object)

    def __getattr__(self, name: str) -> "Promise":
        if name.startswith("_"):
            raise AttributeError(name)
        kind, _ = take_apart(self._expression.hint)
        if name in getattr(kind, "_fields", ()):
            return self._part(kind._fields.index(name), hints_of(kind).get(name, object))
        if dataclasses.is_dataclass(kind) and name in fields_of(kind):
            return self._part(name, fields_of(kind)[name])
        if kind in (object, Any, "Union"):
            return self._part(name, object)
        return _refusal(f"it has only the fields of a dataclass here, and no `{name}`", IN_A_TASK)(self)

    __eq__ = _operator("==", bool)
    __ne__ = _operator("!=", bool)
    __lt__ = _operator("<", bool)
    __le__ = _operator("<=", bool)
    __gt__ = _operator(">", bool)
    __ge__ = _operator(">=", bool)
    __and__ = __rand__ = _logic("({} and {})")
    # The workflow's own `or` would take any value, and give one of them.
    __or__ = __ror__ = _logic("(not ((not {}) and (not {})))")
    __invert__ = _refusal("`~` cannot negate it", "Write `== False`")
    __add__, __radd__ = _operator("+"), _operator("+", is_reflected=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", is_reflected=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", is_reflected=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", is_reflected=True)

    __bool__ = _refusal(
        "Python's `if`, `while`, `and`, `or` and `not` cannot test it",
        "Use `when(condition, lambda: ..., lambda: ...)` or `some_task.when(condition)(...)`",
    )
    __iter__ = _refusal("it cannot be looped over or unpacked", "Use `some_task.map(...)`, or take a part with `[0]`")
    __str__ = __format__ = _refusal("it cannot be put into a text", IN_A_TASK)
    __len__ = __contains__ = __hash__ = __call__ = __fspath__ = _refusal("it cannot be used like this", IN_A_TASK)
    __int__ = __float__ = __index__ = __round__ = __abs__ = __neg__ = __len__
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __pow__ = __rpow__ = __len__
