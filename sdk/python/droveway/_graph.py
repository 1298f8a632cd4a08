"""The nodes that a workflow's function makes as it calls its tasks."""

import contextlib
import re
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from ._places import Module, error_here
from ._promise import FILES_OF_THE_RUN, OPEN, Expression, Promise, template_of
from ._values import Unfit, encode

START = "start"
NAME_CHARS_MAX = 56

current: ContextVar["Graph | None"] = ContextVar("graph", default=None)
"""None outside the compiling of a workflow, where tasks are plain functions."""


def _no_file(_path: Path) -> str:
    raise Unfit("is a Path. Make it an input of the workflow, or name a file of the workflow's folder as a str")


class Graph:
    def __init__(self) -> None:
        self.nodes: dict[str, dict[str, Any]] = {}
        self.places: dict[str, str] = {}
        self.modules: dict[str, Module] = {}
        """Those of the `python` nodes."""
        self._conditions: list[Expression] = []
        self._counts = {START: 1}

    def template(self, value: Any, what: str, needs: set[str]) -> Any:
        try:
            return template_of(encode(value, _no_file, (Promise,)), needs)
        except Unfit as unfit:
            raise error_here(unfit.describe(what)) from None

    @contextlib.contextmanager
    def under(self, condition: Expression) -> Iterator[None]:
        """The nodes that are added meanwhile run only if it holds."""
        self._conditions.append(condition)
        try:
            yield
        finally:
            self._conditions.pop()

    def add(self, name: str, node: dict[str, Any], needs: set[str], place: str) -> str:
        """Returns the node's name, which is `name` or that with a number."""
        needs = needs.union(*(condition.needs for condition in self._conditions)) - {FILES_OF_THE_RUN}
        for _ in needs - self.nodes.keys():
            raise error_here("this value belongs to another workflow. Pass it as an input")
        head: dict[str, Any] = {}
        # A task that was skipped gives None, and holds nothing back.
        skippable = {need for need in needs if "when" in self.nodes[need]}
        if skippable and skippable == needs:
            needs.add(self.start())
        if needs:
            head["needs"] = sorted(needs)
        if skippable:
            head["join"] = "any"
        if self._conditions:
            head["when"] = f"{OPEN} {' and '.join(condition.text for condition in self._conditions)} }}}}"
        name = self._free_name(name)
        self.nodes[name] = head | node
        self.places[name] = place
        return name

    def start(self) -> str:
        """A node that always succeeds."""
        self.nodes.setdefault(START, {"value": None})
        return START

    def _free_name(self, wanted: str) -> str:
        # Names that start with `_input` are for the files of the run.
        name = stem = re.sub(r"[^A-Za-z0-9_]", "_", wanted).lstrip("_0123456789")[:NAME_CHARS_MAX] or "task"
        while name == START or name in self.nodes:
            self._counts[stem] = self._counts.get(stem, 1) + 1
            name = f"{stem}_{self._counts[stem]}"
        return name


def output_of(node: str, hint: Any, origin: str, is_a_map: bool = False) -> Promise:
    return Promise(Expression(f"nodes.{node}.output", frozenset([node]), hint, origin, node if is_a_map else None))
