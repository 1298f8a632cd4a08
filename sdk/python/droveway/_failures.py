"""Turns the failure of a run into the exception that its task raised."""

import builtins
import collections
import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from ._client import Client
from ._compiled import Compiled
from ._errors import RunFailed
from ._records import Failure, Run

LINES_MAX = 200
LINES_WITHOUT_A_TRACEBACK = 20
# As the runner writes it: `KeyError: 'a'`, or `json.decoder.JSONDecodeError (ValueError): ...`.
GIST = re.compile(r"(?P<name>\S+?)(?: \((?P<base>\w+)\))?: (?P<text>.*)", re.DOTALL)


def _failed_work(run: Run) -> tuple[str, Failure] | None:
    """The run's message leads with the path of the work that failed it, and a tolerated failure is not that."""
    path = (run.error.message if run.error else "").partition(": ")[0]
    node = (run.nested | run.nodes).get(path)
    if node and node.error:
        return path, node.error
    # Only a hundred items of maps are listed.
    return (path, replace(run.error, message=run.error.message[len(path) + 2 :])) if run.error and "[" in path else None


def _imported_class(name: str) -> Any:
    """Nothing is imported for it, since the name comes from the task."""
    script = Path(getattr(sys.modules["__main__"], "__file__", "")).stem
    main_name = getattr(getattr(sys.modules["__main__"], "__spec__", None), "name", script)
    steps = name.split(".")
    for split in range(len(steps) - 1, 0, -1):
        module = ".".join(steps[:split])
        found: Any = sys.modules.get("__main__" if module == main_name else module)
        for step in steps[split:]:
            found = getattr(found, "__dict__", {}).get(step)
        if found:
            return found
    return None


def _as_raised(gist: re.Match[str], run: Run) -> RunFailed | None:
    """An instance of the task's class that is a RunFailed too. Its own `__init__` does not run."""
    for kind in (_imported_class(gist["name"]), vars(builtins).get(gist["base"] or gist["name"])):
        if isinstance(kind, type) and issubclass(kind, Exception):
            own = {"__module__": kind.__module__, "__qualname__": kind.__qualname__, "__str__": Exception.__str__}
            is_its_own_class = kind.__name__ == gist["name"].rpartition(".")[2]
            try:
                both: Any = type(kind.__name__, (RunFailed, kind), own)
                error: RunFailed = both(gist["text"] if is_its_own_class else f"{gist['name']}: {gist['text']}", run)
            except TypeError:
                continue
            return error
    return None


def _end_of_log(client: Client, run: Run, path: str, folder: Path | None) -> str:
    stderr = (line.text for line in client.logs(run.id, path) if line.stream == "stderr")
    lines = list(collections.deque(stderr, LINES_MAX))
    starts = [index for index, line in enumerate(lines) if "Traceback (most recent call last):" in line]
    text = "\n".join(lines[starts[0] if starts else -LINES_WITHOUT_A_TRACEBACK :])
    return text.replace('File "/src/', f'File "{folder}/') if folder else text


def error_of_run(client: Client, run: Run, compiled: Compiled) -> RunFailed:
    work = _failed_work(run)
    if work is None:
        return RunFailed(f"{compiled.place}: {run.error.message if run.error else 'it has failed'}", run)
    path, failure = work
    node = path.partition("[")[0]
    place = compiled.places.get(node, compiled.place)
    gist = GIST.fullmatch(failure.message) if failure.code == "exception" else None
    error = (gist and _as_raised(gist, run)) or RunFailed(f"{place}: {failure.message}", run)
    listed = (run.nested | run.nodes).get(path)
    has_a_log = listed.worker is not None if listed else failure.code == "exception"
    log = _end_of_log(client, run, path, compiled.folder) if has_a_log else ""
    error.add_note(f"\nIn {place}, as `{path}` of the run {run.id}{':' if log else ''}\n{log}".rstrip())
    return error
