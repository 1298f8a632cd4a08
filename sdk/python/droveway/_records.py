"""What the client returns. The fields are those of the command line's `--json`."""

import dataclasses
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, TypeVar

from ._classes import fields_of
from ._values import take_apart

T = TypeVar("T")
RunStatus = Literal["running", "succeeded", "failed", "cancelled"]


@dataclass(frozen=True)
class Failure:
    code: str
    message: str
    exit_code: int | None = None


@dataclass(frozen=True)
class Approval:
    payload: Any
    digest: str
    actor: str | None = None
    schema: Any = None


@dataclass(frozen=True)
class Items:
    total: int
    succeeded: int
    failed: int


@dataclass(frozen=True)
class Usage:
    cpu_ms: int
    peak_memory: int


@dataclass(frozen=True)
class Node:
    status: RunStatus | Literal["pending", "queued", "waiting", "skipped"]
    attempts: int
    output: Any
    error: Failure | None
    reason: str | None = None
    worker: str | None = None
    cached: bool = False
    approval: Approval | None = None
    items: Items | None = None
    usage: Usage | None = None
    child: str | None = None


@dataclass(frozen=True, kw_only=True)
class RunSummary:
    id: str
    name: str
    status: RunStatus
    created_at: datetime
    ended_at: datetime | None
    labels: dict[str, str]
    batch: str | None = None
    parent: str | None = None
    version: int | None = None


@dataclass(frozen=True, kw_only=True)
class Run(RunSummary):
    outputs: dict[str, Any]
    error: Failure | None
    nodes: dict[str, Node]
    inputs: dict[str, Any] = field(default_factory=dict)
    nested: dict[str, Node] = field(default_factory=dict)
    reason: str | None = None
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Counts:
    total: int
    running: int
    succeeded: int
    failed: int
    cancelled: int


@dataclass(frozen=True)
class Failures:
    """The runs of a batch that have failed in the same way."""

    node: str | None
    code: str
    exit_code: int | None
    runs: int
    example: str


@dataclass(frozen=True)
class Batch:
    id: str
    name: str
    status: RunStatus
    created_at: datetime
    ended_at: datetime | None
    counts: Counts
    failures: list[Failures]


@dataclass(frozen=True)
class BatchRow:
    position: int
    id: str
    status: RunStatus
    inputs: dict[str, Any]
    outputs: dict[str, Any] | None
    error: Failure | None


@dataclass(frozen=True)
class Event:
    run: str
    sequence: int
    type: str
    time: datetime
    status: str
    node: str | None = None
    attempts: int | None = None
    error: Failure | None = None


@dataclass(frozen=True)
class LogLine:
    node: str
    attempt: int
    stream: Literal["stdout", "stderr"]
    text: str


def read(record: type[T], json: Any) -> T:
    """Passes over fields that it does not know."""
    made: T = _read(record, json)
    return made


def _read(hint: Any, json: Any) -> Any:
    kind, arguments = take_apart(hint)
    if json is None:
        return None
    if kind == "Union":
        return _read(arguments[0], json)
    if kind is datetime:
        return datetime.fromisoformat(json)
    if kind is list:
        return [_read(arguments[0], item) for item in json]
    if kind is dict:
        return {key: _read(arguments[1], item) for key, item in json.items()}
    if dataclasses.is_dataclass(kind):
        return hint(**{name: _read(own, json[name]) for name, own in fields_of(kind).items() if name in json})
    return json
