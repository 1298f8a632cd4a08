import dataclasses
import enum
import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, Unpack, cast, overload

from . import _graph
from ._errors import WorkflowError
from ._flow import when
from ._graph import Graph, output_of
from ._places import error_here, module_of_task, place_of
from ._promise import FILES_OF_THE_RUN, Expression, Promise, expression_of
from ._schemas import parts_of
from ._settings import TaskSettings, check_names, spelled
from ._values import hints_of

P = ParamSpec("P")
Q = ParamSpec("Q")
R_co = TypeVar("R_co", covariant=True)
S = TypeVar("S")
T = TypeVar("T")

ITEM = Promise(Expression("item", frozenset(), object, "the item"))
OF_MAPS = ("parallel", "tolerate")


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    signature = inspect.signature(function)
    for parameter in signature.parameters.values():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            way_out = "Take a list or a dict in place of *args or **kwargs, and leave out any `/`"
            raise WorkflowError(f"{place_of(function)}: `{parameter.name}` cannot be given by its name. {way_out}")
    return signature


class Task(Generic[P, R_co]):
    """In a workflow, a call makes a node. Anywhere else, it is a plain call of the function."""

    def __init__(self, function: Callable[P, R_co], settings: TaskSettings, conditions: tuple[Any, ...] = ()) -> None:
        check_names(settings, TaskSettings.__annotations__)
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self._settings = settings
        self._conditions = conditions
        self._signature = signature_of(function)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co:
        result: R_co = self._if_wanted(self._conditions, lambda: self._call(args, kwargs))
        return result

    def map(self: Callable[Concatenate[T, Q], S], items: Iterable[T], /, *args: Q.args, **kwargs: Q.kwargs) -> list[S]:
        """Calls it for each item, as its first argument, and gives the results in the order of the items."""
        # Only with `self` as a Callable does a type checker hold the items to the first parameter.
        task = cast("Task[..., S]", self)
        results: list[S] = task._if_wanted(task._conditions, lambda: task._map(items, args, kwargs))
        return results

    def when(self, condition: bool) -> "Task[P, R_co | None]":
        """The same task, which is skipped and gives None unless the condition holds."""
        return Task(self.function, self._settings, (*self._conditions, condition))

    def options(self, **settings: Unpack[TaskSettings]) -> "Task[P, R_co]":
        """The same task, with these settings in place of its own."""
        return Task(self.function, self._settings | settings, self._conditions)

    def _if_wanted(self, conditions: tuple[Any, ...], call: Callable[[], Any]) -> Any:
        return when(conditions[0], lambda: self._if_wanted(conditions[1:], call)) if conditions else call()

    def _call(self, args: Any, kwargs: Any) -> Any:
        graph = _graph.current.get()
        return self.function(*args, **kwargs) if graph is None else self._add(graph, args, kwargs, None)

    def _map(self, items: Any, args: Any, kwargs: Any) -> Any:
        graph = _graph.current.get()
        if graph is None:
            return [self._call((item, *args), kwargs) for item in items]
        return self._add(graph, (ITEM, *args), kwargs, items if isinstance(items, Promise) else list(items))

    def _add(self, graph: Graph, args: Any, kwargs: Any, items: Any) -> Promise:
        name = self.function.__name__
        module = module_of_task(self.function)
        hints = hints_of(self.function)
        try:
            arguments = self._signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise error_here(f"the call of {name} is wrong: {error}") from None

        needs: set[str] = set()
        node: dict[str, Any] = {"python": self.function.__qualname__, "with": {}}
        for key, value in arguments.items():
            node["with"][key] = graph.template(value, f"in the call of {name}, `{key}`", needs)
            lost = _class_that_json_loses(items if value is ITEM else value)
            if lost and hints.get(key, object) in (object, Any):
                raise error_here(f"`{key}` of {name} would get plain JSON in place of a {lost.__name__}. Annotate it")
        graph.template(self._settings.get("after"), "`after`", needs)
        for key, setting in spelled(self._settings).items():
            if items is not None or key not in OF_MAPS:
                node[key] = graph.template(setting, f"the setting `{key}` of {name}", needs)
        if items is not None:
            node |= _map_keys(graph, items, needs, name)

        added = graph.add(self._settings.get("name", name), node, needs, place_of(self.function))
        graph.modules[added] = module
        hint = hints.get("return", object)
        if items is None:
            return output_of(added, hint, f"the result of {name}")
        return output_of(added, list[hint], f"the result of {name}.map", is_a_map=True)  # type: ignore[valid-type]


def _class_that_json_loses(value: Any) -> type | None:
    hint = expression_of(value).hint if isinstance(value, Promise) else type(value)
    for part in parts_of(hint):
        if dataclasses.is_dataclass(part) or isinstance(part, enum.EnumType) or hasattr(part, "_fields"):
            return cast(type, part)
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else []
    return next(filter(None, map(_class_that_json_loses, inner)), None)


def _map_keys(graph: Graph, items: Any, needs: set[str], name: str) -> dict[str, Any]:
    others = set(needs)
    keys = {"map": graph.template(items, f"in the call of {name}.map, the list", needs)}
    earlier_map = expression_of(items).map if isinstance(items, Promise) else None
    # Each item would otherwise get the files of all items of the earlier map.
    if earlier_map and earlier_map not in others and FILES_OF_THE_RUN not in others:
        own = {f"{earlier_map}.item": earlier_map + "/${{ index }}"}
        keys["files"] = own | {need: need for need in sorted(others)}
    return keys


@overload
def task(function: Callable[P, S], /, **settings: Unpack[TaskSettings]) -> Task[P, S]: ...
@overload
def task(**settings: Unpack[TaskSettings]) -> Callable[[Callable[P, S]], Task[P, S]]: ...
def task(function: Any = None, /, **settings: Unpack[TaskSettings]) -> Any:
    """Makes a function a step that runs in a container of its own. The settings are those of a node."""
    return Task(function, settings) if function else lambda function: Task(function, settings)
