"""The settings of tasks and workflows, and their spelling in the workflow format."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, TypedDict

from ._image import Image
from ._places import error_here

Duration = str | float | timedelta
"""As in a workflow, such as "10m"; or seconds."""

RESOURCES = ("memory", "cpu", "disk", "pids")


class TaskSettings(TypedDict, total=False):
    name: str
    after: object
    image: Image | str
    retry: int | Mapping[str, Any]
    timeout: Duration
    memory: str
    cpu: float | str
    disk: str
    pids: int
    env: Mapping[str, object]
    secrets: Sequence[str]
    network: Sequence[str]
    volumes: Mapping[str, str]
    services: Mapping[str, Mapping[str, Any]]
    user: str
    workdir: str
    cache: Duration | Mapping[str, Any]
    queue: str
    priority: int
    concurrency: Mapping[str, Any]
    rate: Mapping[str, Any]
    at_most_once: bool
    allow_failure: bool
    parallel: int
    tolerate: int | str


class WorkflowSettings(TypedDict, total=False):
    name: str
    source: str | Path
    timeout: Duration
    labels: Mapping[str, str]
    priority: int
    concurrency: Mapping[str, Any]
    fail_fast: bool
    schedule: str | Mapping[str, Any]


def check_names(given: Iterable[str], known: Iterable[str]) -> None:
    known = list(known)
    for name in given:
        if name not in known:
            nearest = difflib.get_close_matches(name, known, 1)
            hint = f"Did you mean `{nearest[0]}`?" if nearest else f"There are: {', '.join(known)}"
            raise error_here(f"there is no setting `{name}`. {hint}")


def duration_text(duration: Any) -> Any:
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    return f"{round(seconds * 1000)}ms" if isinstance(seconds, int | float) else seconds


def _plain(setting: Any) -> Any:
    if isinstance(setting, Mapping):
        return {key: _plain(value) for key, value in setting.items()}
    if isinstance(setting, timedelta):
        return duration_text(setting)
    return setting.recipe if isinstance(setting, Image) else setting


def spelled(settings: Mapping[str, Any]) -> dict[str, Any]:
    """With the short forms written out."""
    keys = {key: _plain(value) for key, value in settings.items() if key not in ("name", "after", "source")}
    if "timeout" in keys:
        keys["timeout"] = duration_text(keys["timeout"])
    for key, inner in [("retry", "attempts"), ("network", "allow"), ("cache", "ttl"), ("schedule", "cron")]:
        if key in keys and not isinstance(keys[key], dict):
            keys[key] = {inner: duration_text(keys[key]) if key == "cache" else keys[key]}
    if resources := {key: keys.pop(key) for key in RESOURCES if key in keys}:
        keys["resources"] = resources
    return keys
