"""Says in a task's container what an exception was. It is compiled only if there is one."""

from __future__ import annotations

import os
import traceback

SOURCE = "/src"
READ_ONLY = 30


def report(error: BaseException) -> str:
    """Prints the traceback from the user's first frame on, and returns its gist."""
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
    gist = report(error)
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(SOURCE)]
    place = f" at {own[-1].filename[len(SOURCE) + 1 :]}:{own[-1].lineno}" if own else ""
    way_out = (
        ' Add its package to this task\'s image, as with Image("python").pip(...), or import it only inside the tasks that'
        " have it. A module of your own must lie in the workflow's folder, and not be ignored by git."
    )
    return f"{name} cannot be imported in its image: {gist}{place}.{way_out if isinstance(error, ImportError) else ''}"
