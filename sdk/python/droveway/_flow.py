"""Conditions and approvals."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar, overload

from . import _graph
from ._graph import Graph, output_of
from ._places import error_here
from ._promise import Expression, Promise, condition_of, expression_of
from ._settings import Duration, duration_text

T = TypeVar("T")
U = TypeVar("U")


def _branch(graph: Graph, condition: Expression, make: Callable[[], Any] | None) -> Expression:
    with graph.under(condition):
        value = make() if make else None
        if isinstance(value, Promise) or value is None:
            return expression_of(value)
        needs: set[str] = set()
        template = graph.template(value, "the value of a branch", needs)
        node = graph.add("branch", {"value": template}, needs, "a branch of `when`")
        # Whoever reads it may want the files of the tasks that it holds.
        return Expression(f"nodes.{node}.output", frozenset({node, *needs}), object, "")


@overload
def when(condition: bool, then: Callable[[], T]) -> T | None: ...
@overload
def when(condition: bool, then: Callable[[], T], otherwise: Callable[[], U]) -> T | U: ...
def when(condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any] | None = None) -> Any:
    """The `if` of a workflow. Only the tasks of the branch that is chosen run, and the result is that branch's."""
    graph = _graph.current.get()
    if not callable(then) or isinstance(then, Promise) or isinstance(otherwise, Promise):
        raise error_here("`when` takes each branch as a function. Write `lambda: ` before it")
    if graph is None or not isinstance(condition, Promise):
        return then() if condition else otherwise() if otherwise else None
    test = condition_of(condition)
    first = _branch(graph, test, then)
    second = _branch(graph, dataclasses.replace(test, text=f"(not {test.text})"), otherwise)
    text = f"({first.text} if {test.text} else {second.text})"
    hint = first.hint if first.hint == second.hint else object
    return Promise(Expression(text, first.needs | test.needs | second.needs, hint, "the result of `when`"))


def approval(payload: T, *, name: str = "approval", timeout: Duration | None = None) -> T:
    """Waits until a person approves the payload, and then gives it. Outside a run it gives it at once."""
    graph = _graph.current.get()
    if graph is None:
        return payload
    needs: set[str] = set()
    settings = {"payload": graph.template(payload, "the payload", needs)}
    if timeout is not None:
        settings["timeout"] = duration_text(timeout)
    node = graph.add(name, {"approval": settings}, needs, f"the approval `{name}`")
    output = expression_of(output_of(node, object, "the approved payload"))
    hint = expression_of(payload).hint if isinstance(payload, Promise) else object
    promise: Any = Promise(Expression(f"{output.text}.payload", output.needs | needs, hint, output.origin))
    approved: T = promise
    return approved
