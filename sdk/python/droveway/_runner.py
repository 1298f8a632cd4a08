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
        from droveway._reports import not_imported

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
        from droveway._reports import report

        return {"raised": report(error)}
    try:
        return {"returned": encode(result, keep)}
    except Unfit as unfit:
        return {"bad_result": unfit.describe("its result")}


if __name__ == "__main__":
    ending = call(sys.argv.pop())
    with open(os.environ["DROVEWAY_OUTPUT"], "w", encoding="utf-8") as output:
        output.write(json.dumps(ending, ensure_ascii=False))
