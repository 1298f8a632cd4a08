"""The package `droveway` in a task's container, where tasks are plain functions and nothing can be submitted.

It lets the user's module be imported, whichever version of the SDK that was written for.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

NAMES = """AsyncClient Batch BatchRow BuildFailed Client Denied DrovewayError Event Failure Handle Image Invalid LogLine Node
NotFound OverQuota Run RunFailed RunSummary Task Unavailable Workflow WorkflowError approval task when workflow"""


def task(function: Any = None, /, **_settings: Any) -> Any:
    if function is None:
        return task
    function.options = lambda **_settings: function
    function.when = lambda condition: function if condition else lambda *_args, **_kwargs: None
    function.map = lambda items, /, *args, **kwargs: [function(item, *args, **kwargs) for item in items]
    return function


def when(condition: Any, then: Any, otherwise: Any = lambda: None) -> Any:
    return then() if condition else otherwise()


class Image:
    def __init__(self, *_args: Any, **_kwargs: Any) -> None:
        pass

    def __getattr__(self, _name: str) -> Any:
        return lambda *_args, **_kwargs: self


class _Absent(Exception):
    """Whatever else a module defines as it is imported: a workflow, a client, or an error to catch."""

    def __init__(self, *_args: Any, **_kwargs: Any) -> None:
        pass

    def __class_getitem__(cls, _arguments: Any) -> Any:
        return cls

    def __call__(self, *args: Any, **_kwargs: Any) -> _Absent:
        return self if len(args) == 1 and callable(args[0]) else self._refuse()

    def options(self, **_options: Any) -> _Absent:
        return self

    def __getattr__(self, _name: str) -> Any:
        return self._refuse

    def _refuse(self, *_args: Any, **_kwargs: Any) -> Any:
        raise RuntimeError(
            "a task's container imports the task's module, and no workflow or client can be used there."
            ' Put such calls under `if __name__ == "__main__":`'
        )


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return NAMES.split()
    if name.startswith("_"):
        raise AttributeError(name)
    return _Absent
