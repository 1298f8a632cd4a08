import copy
import dataclasses
import functools
import inspect
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, ParamSpec, Self, TypeVar, Unpack, cast, overload

from . import _calls, _graph
from ._calls import RunOptions
from ._client import Client
from ._compiled import Compiled
from ._errors import WorkflowError
from ._graph import Graph
from ._handle import RESULT, Handle
from ._places import Module, error_here, place_of
from ._promise import FILES_OF_THE_RUN, Expression, Promise, expression_of
from ._schemas import parts_of, schema_of
from ._settings import WorkflowSettings, check_names, spelled
from ._task import signature_of
from ._values import Unfit, encode, hints_of, is_a_path_type

P = ParamSpec("P")
R = TypeVar("R")


@functools.cache
def _client_under(_variables: frozenset[tuple[str, str]]) -> Client:
    return Client()


def _usual_client() -> Client:
    return _client_under(frozenset(item for item in os.environ.items() if item[0].startswith("DROVEWAY_")))


def _no_default_file(_path: Path) -> str:
    raise Unfit("is a Path. Leave the default out, or name a file of the workflow's folder as a str")


class Workflow(Generic[P, R]):
    """A function that joins tasks. Called by itself it runs them as plain functions, or adds them to its caller."""

    def __init__(self, function: Callable[P, R], settings: WorkflowSettings) -> None:
        check_names(settings, WorkflowSettings.__annotations__)
        if inspect.iscoroutinefunction(function):
            raise WorkflowError(
                f"{place_of(function)}: a workflow only joins tasks, and waits for none. Remove `async`"
            )
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self._settings = settings
        self._signature = signature_of(function)
        self._client: Client | None = None
        self._options: RunOptions = {}

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def options(self, *, client: Client | None = None, **options: Unpack[RunOptions]) -> Self:
        """The same workflow, whose runs go through this client and have these options."""
        changed = copy.copy(self)
        changed._client = client or self._client
        changed._options = self._options | options
        return changed

    def run(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Runs it to its end, with progress on a terminal. Ctrl-C cancels the run."""
        handle = self.submit(*args, **kwargs)
        try:
            run = handle.client.wait(handle.id, progress=True)
        except KeyboardInterrupt:
            handle.cancel()
            handle.client.wait(handle.id)
            raise
        for warning in run.warnings:
            warnings.warn(warning, stacklevel=2)
        return handle.result_of(run)

    def submit(self, *args: P.args, **kwargs: P.kwargs) -> Handle[R]:
        """Starts a run, and returns once that is on disk."""
        if _graph.current.get():
            raise error_here(f"a workflow cannot start a run. Call {self.function.__name__}(...) to add its tasks")
        hints = hints_of(self.function)
        inputs = self._signature.bind(*args, **kwargs).arguments
        for name, value in inputs.items():
            inputs[name] = Path(value) if isinstance(value, str) and is_a_path_type(hints.get(name)) else value
        call = _calls.submit(self, inputs, **self._options)
        client = self._client or _usual_client()
        files = call.arguments["job"]["files"]
        return Handle(client, client._perform(call), cast(Compiled, call.compiled), files)

    def to_yaml(self) -> str:
        """The workflow as a file would have it. Saved in the folder of its source, it runs with `droveway run`."""
        return self.compile().text

    def compile(self) -> Compiled:
        hints = hints_of(self.function)
        parameters = self._signature.parameters
        inputs = {name: self._schema(own, hints.get(name, object)) for name, own in parameters.items()}
        graph = Graph()
        token = _graph.current.set(graph)
        try:
            function: Callable[..., Any] = self.function
            result = function(**{name: _input(name, hints.get(name, object)) for name in parameters})
        finally:
            _graph.current.reset(token)
        outputs = {RESULT: graph.template(result, f"the result of {place_of(self.function)}", set())}
        if not graph.nodes:
            graph.start()

        folder = self._folder(graph)
        for name, module in graph.modules.items():
            within = module.root.relative_to(folder).parts if folder and module.root else ()
            graph.nodes[name]["python"] = "/".join([*within, f"{module.name}:{graph.nodes[name]['python']}"])
        document: dict[str, Any] = {"name": self._settings.get("name", self.function.__name__)}
        if description := inspect.getdoc(self.function):
            document["description"] = description
        document |= spelled(self._settings) | {"inputs": inputs, "nodes": graph.nodes, "outputs": outputs}
        compiled = Compiled.of(document, folder, place_of(self.function), graph.places)
        hint = expression_of(result).hint if isinstance(result, Promise) else object
        return dataclasses.replace(compiled, result_hint=hints.get("return", hint))

    def _schema(self, parameter: inspect.Parameter, hint: Any) -> dict[str, Any]:
        try:
            schema = schema_of(hint)
            if parameter.default is not parameter.empty:
                schema["default"] = encode(parameter.default, _no_default_file)
        except Unfit as unfit:
            raise WorkflowError(unfit.describe(f"{place_of(self.function)}: `{parameter.name}`")) from None
        return schema

    def _folder(self, graph: Graph) -> Path | None:
        """The one from which the workflow or one of its tasks is imported, and that holds all the tasks."""
        roots = {module.root for module in graph.modules.values() if module.root}
        own = Module.of(self.function)
        choices = [own.root, *sorted(roots)] if own and own.root else sorted(roots)
        if "source" in self._settings:
            choices = [Path(inspect.getfile(self.function)).parent.joinpath(self._settings["source"]).resolve()]
        elif not roots:
            return None
        for folder in choices:
            if all(root.is_relative_to(folder) for root in roots):
                return folder
        places = " and ".join(map(str, sorted(roots)))
        way_out = "Name a folder that holds them all, with @workflow(source=...)"
        raise WorkflowError(f"{place_of(self.function)}: its tasks are imported from {places}. {way_out}")


def _input(name: str, hint: Any) -> Promise:
    may_hold_a_file = any(part is object or is_a_path_type(part) for part in parts_of(hint))
    needs = frozenset([FILES_OF_THE_RUN] if may_hold_a_file else [])
    return Promise(Expression(f"inputs.{name}", needs, hint, f"the input `{name}`"))


@overload
def workflow(function: Callable[P, R], /, **settings: Unpack[WorkflowSettings]) -> Workflow[P, R]: ...
@overload
def workflow(**settings: Unpack[WorkflowSettings]) -> Callable[[Callable[P, R]], Workflow[P, R]]: ...
def workflow(function: Any = None, /, **settings: Unpack[WorkflowSettings]) -> Any:
    """Makes a function a workflow. Its parameters become the inputs, and their annotations the schemas."""
    return Workflow(function, settings) if function else lambda function: Workflow(function, settings)
