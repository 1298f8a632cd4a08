"""Each call of a client as a request and a way to read its answer. The two clients differ only in how they wait."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Generic, Protocol, TypedDict, TypeVar, Unpack

from ._compiled import Compiled
from ._errors import DrovewayError, Invalid, RunFailed
from ._records import Batch, BatchRow, Event, LogLine, Run, RunStatus, RunSummary, read
from ._values import Unfit, encode

T_co = TypeVar("T_co", covariant=True)
NO_VALUE: Any = object()


class Compilable(Protocol):
    def compile(self) -> Compiled: ...


AnyWorkflow = Compilable | str | os.PathLike[str]
"""A function with `@workflow`, the path of a file, or `@NAME` for a stored workflow."""


class RunOptions(TypedDict, total=False):
    key: str
    labels: Mapping[str, str]
    secrets: Mapping[str, str]
    files: Mapping[str, str | os.PathLike[str]]


@dataclass(frozen=True)
class Call(Generic[T_co]):
    """For a stream, `read` is given each item."""

    name: str
    arguments: dict[str, Any]
    read: Callable[[Any], T_co]
    timeout: float | None = None
    compiled: Compiled | None = None

    def explained(self, error: DrovewayError) -> DrovewayError:
        return self.compiled.explained(error) if self.compiled else error


def _nothing(_answer: Any) -> None:
    pass


def _source_of(workflow: AnyWorkflow) -> tuple[dict[str, Any], Compiled | None]:
    if isinstance(workflow, str) and workflow.startswith("@"):
        return {"stored": workflow[1:]}, None
    if isinstance(workflow, str | os.PathLike):
        return {"file": os.path.abspath(workflow)}, None
    compiled = workflow.compile()
    folder = compiled.folder and str(compiled.folder)
    return {"text": {"text": compiled.text, "file_name": "<workflow>", "folder": folder}}, compiled


def _job(source: dict[str, Any], options: RunOptions) -> dict[str, Any]:
    for unknown in options.keys() - RunOptions.__annotations__.keys():
        raise TypeError(f"a run has no option `{unknown}`")
    return {
        "workflow": source,
        "key": options.get("key"),
        "labels": dict(options.get("labels", {})),
        "secrets": dict(options.get("secrets", {})),
        "files": {name: os.path.abspath(path) for name, path in options.get("files", {}).items()},
    }


def _encoded(value: Any, what: str, keep: Callable[[Path], str]) -> Any:
    try:
        return encode(value, keep)
    except Unfit as unfit:
        raise Invalid(unfit.describe(what)) from None


def _no_file(_path: Path) -> str:
    raise Unfit("is a Path, which only the inputs of a single run can hold. Give it in the option `files`")


def submit(workflow: AnyWorkflow, inputs: Mapping[str, Any] | None = None, **options: Unpack[RunOptions]) -> Call[str]:
    """Starts a run, and returns its id once it is on disk."""
    source, compiled = _source_of(workflow)
    job = _job(source, options)

    def keep(path: Path) -> str:
        name = f"_input{len(job['files'])}"
        job["files"][name] = os.path.abspath(path)
        return f"{name}/{os.path.basename(job['files'][name])}"

    prefix = f"{compiled.place}: " if compiled else ""
    given = {name: _encoded(value, f"{prefix}the input {name}", keep) for name, value in (inputs or {}).items()}
    return Call("submit", {"job": job, "inputs": given}, str, compiled=compiled)


def submit_batch(workflow: AnyWorkflow, options: RunOptions) -> Call[str]:
    source, compiled = _source_of(workflow)
    return Call("submit_batch", {"job": _job(source, options)}, lambda batch: str(batch["id"]), compiled=compiled)


def row_of(position: int, inputs: Mapping[str, Any]) -> Any:
    if not isinstance(inputs, Mapping):
        raise Invalid(f"row {position} is of the type {type(inputs).__name__}, and must be a dict of inputs")
    return _encoded(dict(inputs), f"row {position}", _no_file)


def note_rows_before(error: Exception, batch: str | None) -> None:
    if batch:
        error.add_note(f"The rows before it have started, in the batch {batch}")
        if isinstance(error, DrovewayError):
            error.batch = batch


def outputs_of(run: Run) -> dict[str, Any]:
    if run.status != "succeeded":
        cause = f"has failed: {run.error.message}" if run.status == "failed" and run.error else "was cancelled"
        raise RunFailed(f"the run {run.id} {cause}", run)
    return run.outputs


def register(workflow: AnyWorkflow) -> Call[int]:
    """Stores the next version of a workflow, with any schedule, and returns its number."""
    source, compiled = _source_of(workflow)
    return Call("register", {"workflow": source}, lambda stored: int(stored["version"]), compiled=compiled)


def get(id: str) -> Call[Run]:
    """The run as it is now."""
    return Call("get", {"id": id}, partial(read, Run))


def wait(id: str, *, timeout: float | None = None, progress: bool = False) -> Call[Run]:
    """The run once it has ended, in any way. After `timeout` seconds it raises TimeoutError, and the run goes on."""
    return Call("wait", {"id": id, "progress": progress}, partial(read, Run), timeout)


def list_runs(
    *,
    status: RunStatus | None = None,
    name: str | None = None,
    batch: str | None = None,
    labels: Mapping[str, str] | None = None,
    limit: int = 50,
) -> Call[list[RunSummary]]:
    """The runs that match all that is given, newest first."""
    arguments = {"status": status, "name": name, "batch": batch, "labels": dict(labels or {}), "limit": limit}
    return Call("list", arguments, partial(read, list[RunSummary]))


def cancel(id: str, *, force: bool = False) -> Call[None]:
    """Asks a run to stop. `force` stops its `finally` too."""
    return Call("cancel", {"id": id, "force": force}, _nothing)


def resume(id: str, *, again: Sequence[str] = ()) -> Call[None]:
    """Goes on with a run that has ended. The nodes in `again` run again though they have succeeded."""
    return Call("resume", {"id": id, "from": [again] if isinstance(again, str) else list(again)}, _nothing)


def delete(id: str) -> Call[None]:
    """Removes a run that has ended."""
    return Call("delete", {"id": id}, _nothing)


def approve(id: str, node: str, *, value: Any = NO_VALUE, comment: str = "", digest: str = "") -> Call[None]:
    """Lets an approval succeed. With `digest`, it is refused if another payload is waiting."""
    text = None if value is NO_VALUE else json.dumps(_encoded(value, "the value", _no_file))
    arguments = {"id": id, "node": node, "approve": True, "value": text, "comment": comment, "digest": digest}
    return Call("decide", arguments, _nothing)


def reject(id: str, node: str, *, comment: str = "", digest: str = "") -> Call[None]:
    """Fails an approval."""
    return Call("decide", {"id": id, "node": node, "approve": False, "comment": comment, "digest": digest}, _nothing)


def events(id: str, *, follow: bool = False, after: int = 0) -> Call[Event]:
    """The run's events after this sequence number: those so far, or with `follow` all until it ends."""
    return Call(
        "events",
        {"id": id, "follow": follow, "after": after},
        lambda event: read(Event, {"type": event["type"], "time": event["time"], **event["data"]}),
    )


def logs(id: str, node: str | None = None, *, follow: bool = False, attempt: int | None = None) -> Call[LogLine]:
    """The lines that one task has printed, or all of the run's."""
    return Call("logs", {"id": id, "node": node, "follow": follow, "attempt": attempt}, partial(read, LogLine))


def artifacts(id: str, to: str | os.PathLike[str], *, only: Sequence[str] | None = None) -> Call[list[Path]]:
    """Saves what tasks left in /out, and returns the folders. `only` names some, as `merge` or `count/17`."""
    arguments = {"id": id, "to": os.path.abspath(to), "folders": [only] if isinstance(only, str) else only}
    return Call("artifacts", arguments, lambda folders: [Path(folder) for folder in folders])


def get_batch(id: str) -> Call[Batch]:
    """A batch as it is now, by its id or its key."""
    return Call("get_batch", {"id": id}, partial(read, Batch))


def wait_batch(id: str, *, timeout: float | None = None, progress: bool = False) -> Call[Batch]:
    """The batch once all its runs have ended."""
    return Call("wait_batch", {"id": id, "progress": progress}, partial(read, Batch), timeout)


def export_batch(id: str) -> Call[BatchRow]:
    """Each row with its result, in order."""
    return Call("export_batch", {"id": id}, partial(read, BatchRow))


def cancel_batch(id: str) -> Call[int]:
    """Cancels the batch's runs that have not ended, and returns their number."""
    return Call("cancel_batch", {"id": id}, int)


def resume_batch(id: str) -> Call[int]:
    """Resumes the batch's runs that have failed or were cancelled, and returns their number."""
    return Call("resume_batch", {"id": id}, int)
