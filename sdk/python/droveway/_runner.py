"""The program of a `python` node: calls the function that its argument names, and says how that ended.

Its start is part of every task, so it imports a module only when it is needed.
"""

from __future__ import annotations

import json
import os
import sys

from droveway._values import Unfit, decode, encode, hints_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pathlib import Path
    from typing import Any

SOURCE = "/src"
WORK_FOLDER = "/droveway/work"
READ_ONLY = 30


def find(reference: str) -> Path:
    from pathlib import Path

    if reference.startswith(SOURCE):
        return Path(reference)
    node, _, rest = reference.partition("/")
    if node.startswith("_input"):
        # It is mounted under the input's name, and gets its own back.
        link = Path("/droveway", reference)
        if not link.exists():
            link.parent.mkdir()
            link.symlink_to(f"/in/{node}")
        return link
    # One item of a map, or the last round of a loop, is mounted without its index.
    within = rest.partition("/")[2]
    for path in (Path("/in", reference), Path(f"/in/{node}.item", within), Path("/in", node, within)):
        if path.exists():
            return path
    raise Unfit(f"is a file of the node `{node}`, which is not under /in. Add that node to `needs`")


def keep(path: Path) -> str:
    import shutil

    path = type(path)(os.path.abspath(path))
    if not str(path).startswith("/out/"):
        copy = type(path)("/out", f"file-{len(os.listdir('/out'))}", path.name)
        copy.parent.mkdir()
        try:
            if path.is_dir():
                shutil.copytree(path, copy, symlinks=True)
            else:
                shutil.copy2(path, copy)
        except OSError as error:
            raise Unfit(f"is the path {path}, which cannot be kept: {error}") from None
        path = copy
    node = os.environ["DROVEWAY_NODE"].rpartition(".")[2].replace("[", "/").replace("]", "")
    return node + str(path)[len("/out") :]


def report(error: BaseException) -> str:
    """Prints the traceback from the user's first frame on, and returns its gist."""
    import traceback

    frames = error.__traceback__
    while frames and frames.tb_next and not frames.tb_frame.f_code.co_filename.startswith(SOURCE):
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames)
    kind = type(error)
    name = next(base.__name__ for base in kind.__mro__ if base.__module__ == "builtins")
    if kind.__module__ != "builtins":
        name = f"{kind.__module__}.{kind.__qualname__} ({name})"
    gist = f"{name}: {error}".encode(errors="replace").decode()
    if isinstance(error, OSError) and error.errno == READ_ONLY:
        gist += ". The workflow's folder and the task's inputs are read-only; write into a new folder"
    if isinstance(error, FileNotFoundError) and isinstance(error.filename, str) and not os.path.isabs(error.filename):
        gist += (
            ". A relative path leads into the workflow's folder, without what git ignores; pass other files as a Path"
        )
    return gist


def not_imported(name: str, error: BaseException) -> str:
    import traceback

    gist = report(error)
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(SOURCE)]
    place = f" at {own[-1].filename[len(SOURCE) + 1 :]}:{own[-1].lineno}" if own else ""
    way_out = (
        ' Add its package to this task\'s image, as with Image("python").pip(...), or import it only inside the tasks that'
        " have it. A module of your own must lie in the workflow's folder, and not be ignored by git."
    )
    return f"{name} cannot be imported in its image: {gist}{place}.{way_out if isinstance(error, ImportError) else ''}"


def load(name: str) -> Any:
    place, _, function = name.rpartition(":")
    folder, _, module = place.rpartition("/")
    sys.path.insert(1, os.path.join(SOURCE, folder).rstrip("/"))
    __import__(module)
    found: Any = sys.modules[module]
    for step in function.split("."):
        found = getattr(found, step)
    return found


def call(name: str) -> dict[str, Any]:
    # Relative paths then lead to the workflow's files, and the folder stays writable.
    if os.getcwd() == WORK_FOLDER:
        for entry in os.listdir(SOURCE):
            os.symlink(f"{SOURCE}/{entry}", entry)
    with open(os.environ["DROVEWAY_INPUT"], "rb") as file:
        given = json.load(file)
    if not isinstance(given, dict):
        return {"not_started": f"`with` must be a map of the arguments of {name}"}
    try:
        function = load(name)
    except Exception as error:
        return {"not_started": not_imported(name, error)}
    hints = hints_of(function)
    try:
        arguments = {key: decode(value, hints.get(key, object), find) for key, value in given.items()}
        result = function(**arguments)
        if type(result).__name__ == "coroutine":
            import asyncio

            result = asyncio.run(result)
    except Unfit as unfit:
        return {"not_started": unfit.describe(f"an argument of {name}")}
    except Exception as error:
        return {"raised": report(error)}
    try:
        return {"returned": encode(result, keep)}
    except Unfit as unfit:
        return {"bad_result": unfit.describe("its result")}


if __name__ == "__main__":
    ending = call(sys.argv.pop())
    with open(os.environ["DROVEWAY_OUTPUT"], "w", encoding="utf-8") as output:
        output.write(json.dumps(ending, ensure_ascii=False))
