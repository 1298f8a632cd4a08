"""The assigner of an AIMD transition. It needs nothing but Python."""

import asyncio
import dataclasses
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any

from .call import Json, encode


def find(root: Path, entrypoint: str) -> Callable[..., Any]:
    file, _, name = entrypoint.rpartition(":")
    if not file or not name:
        raise ValueError("entrypoint must use file_path:function_name format")
    path = (root / file).resolve()
    if not path.is_file():
        raise ValueError(f"workflow assigner file not found: {file}")
    if not path.is_relative_to(root):
        raise ValueError("workflow assigner entrypoint must stay inside workflow root")
    spec = importlib.util.spec_from_file_location("workflow_assigner", path)
    if spec is None or spec.loader is None:
        raise ValueError(f"workflow assigner file cannot be loaded: {file}")
    sys.path[:0] = [str(path.parent), str(root), str(root.parent)]
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        raise ValueError(f"workflow assigner function not found: {name}")
    return function


async def settled(value: Awaitable[object]) -> object:
    return await value


def as_outputs(value: Any) -> Json:
    if inspect.isawaitable(value):
        value = asyncio.run(settled(value))
    if value is None:
        return {}
    if not isinstance(value, Mapping) and hasattr(value, "model_dump"):
        value = value.model_dump()
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = dataclasses.asdict(value)
    if not isinstance(value, Mapping):
        raise TypeError("workflow assigner must return a dict-like value")
    return dict(value)


def answer(root: Path, request: Json) -> str:
    try:
        outputs = as_outputs(find(root, request["entrypoint"])(**request["inputs"]))
        return encode({"success": True, "data": {"outputs": outputs}})
    except Exception as error:
        return encode({"success": False, "message": f"{error}\n{traceback.format_exc()}"})
