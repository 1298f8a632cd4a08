"""Where in the user's code something is: for messages, and for a container to import it."""

import inspect
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ._errors import WorkflowError

OWN_FOLDER = os.path.dirname(__file__) + os.sep
INSTALLED = {"site-packages", "dist-packages"}


def _line(file: str, number: int) -> str:
    relative = os.path.relpath(file)
    return f"{file if relative.startswith('..') else relative}:{number}"


def place_of(function: Callable[..., Any]) -> str:
    code = inspect.unwrap(function).__code__
    return f"{function.__name__} ({_line(code.co_filename, code.co_firstlineno)})"


def error_here(message: str) -> WorkflowError:
    """Names the innermost function and line that are the user's."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(OWN_FOLDER):
        frame = frame.f_back
    function = frame.f_code.co_qualname.partition(".<locals>.<")[0].rpartition(".")[2]
    return WorkflowError(f"{function} ({_line(frame.f_code.co_filename, frame.f_lineno)}): {message}")


@dataclass(frozen=True)
class Module:
    name: str
    root: Path | None
    """The folder from which it is imported. None if it is installed, and so must be in the image."""

    @classmethod
    def of(cls, function: Callable[..., Any]) -> "Module | None":
        """None if it has no file, as in a notebook."""
        module = sys.modules.get(function.__module__)
        file = Path(getattr(module, "__file__", None) or "")
        if module is None or not file.is_file():
            return None
        name = module.__spec__.name if module.__spec__ else file.resolve().stem
        if not module.__spec__ and ("." in name or file.resolve().suffix != ".py"):
            raise WorkflowError(
                f"{place_of(function)}: {file.name} cannot be imported. Let its only dot be that of .py"
            )
        root = file.resolve().parents[name.count(".") + (file.name == "__init__.py")]
        return cls(name, None if INSTALLED & set(root.parts) else root)


def module_of_task(function: Callable[..., Any]) -> Module:
    """Fails unless a container would find this very function by its name."""
    module = Module.of(function)
    found: Any = sys.modules.get(function.__module__)
    for step in function.__qualname__.split("."):
        found = getattr(found, step, None)
    if module is None:
        cause = "it is in no file. Put it in a module, and import it from there"
    elif "<" in function.__qualname__:
        cause = "it is a lambda, or is inside a function. Define it at the top level of its module"
    elif function not in (found, getattr(found, "function", None)):
        cause = "its name stands for something else in its module. Give it a name of its own, with @task outermost"
    else:
        return module
    raise WorkflowError(f"{place_of(function)}: a container cannot import this task, as {cause}")
