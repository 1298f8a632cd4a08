"""One call, in a process of its own."""

import contextlib
import datetime
import decimal
import enum
import importlib
import json
import os
import re
import shutil
import sys
import traceback
import uuid
from pathlib import Path
from typing import Any

WORK = Path("/home/airalogy/protocols")
RESULT = Path("/droveway/output.json")
BRIDGE = WORK / ".airalogy-file-bridge" / "inputs"

Json = dict[str, Any]


def plain(value: object) -> object:
    """The JSON form of what has an obvious one."""
    if isinstance(value, datetime.timedelta):
        return importlib.import_module("pydantic_core").to_jsonable_python(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, decimal.Decimal | uuid.UUID):
        return str(value)
    if isinstance(value, enum.Enum):
        return value.value
    raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")


def encode(result: Json) -> str:
    return json.dumps(result, default=plain, ensure_ascii=False)


def debug(line: str) -> None:
    if os.environ.get("PROTOCOL_DEBUG") == "1":
        print(f"{datetime.datetime.now(datetime.UTC).isoformat(timespec='milliseconds')} {line}", flush=True)


def open_bridge(package: Path, inputs: list[Json]) -> None:
    """Lays the caller's files out where the library's client looks for them."""
    BRIDGE.mkdir(parents=True)
    known = {}
    for file in inputs:
        stem = re.sub(r"[^A-Za-z0-9_.-]", "_", file["id"])[:200]
        # Two ids can have one stem.
        while (target := BRIDGE / f"{stem}.bin").is_symlink():
            stem += "_"
        target.symlink_to(package / file["path"])
        details = {"path": str(target), "file_name": file["fileName"], "content_type": file["contentType"]}
        known[file["id"]] = {key: value for key, value in details.items() if value}
    os.environ["AIRALOGY_LOCAL_FILE_MAP_JSON"] = json.dumps(known)
    os.environ["AIRALOGY_LOCAL_FILE_OUTPUT_DIR"] = "/out"


def answer(source: Path, kind: str) -> None:
    with open(0, "rb") as socket:
        message = json.loads(socket.readline())
    # It becomes standard input, which is the lowest free descriptor.
    os.set_inheritable(os.open(os.devnull, os.O_RDONLY), True)
    os.environ.update(message["env"])
    request, package, own = message["request"], WORK / kind, os.getpid()
    # Unlike `random`, it would give every fork the same numbers.
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    shutil.copytree(source, package, symlinks=True, copy_function=shutil.copy)
    os.chdir(WORK)
    if request.get("file_bridge") is not None:
        open_bridge(package, request["file_bridge"]["inputs"])
    if request.get("debug"):
        os.environ.update(PROTOCOL_DEBUG="1", PROTOCOL_DEBUG_LOG_FILE="/dev/stdout")
    debug(f"arguments: {json.dumps(request, ensure_ascii=False)}")
    result = importlib.import_module(f".{kind}", __package__).answer(package, request)
    debug(f"result: {result}")
    # The package may have forked.
    if os.getpid() == own:
        RESULT.write_text(result, encoding="utf-8", errors="replace")


def perform(source: Path, kind: str) -> int:
    """Returns the exit status. It must not raise, or this process would go on as the resident."""
    status = 1
    with contextlib.suppress(BaseException):
        try:
            answer(source, kind)
            status = 0
        except SystemExit as wish:
            if isinstance(wish.code, int | None):
                status = (wish.code or 0) % 256
            else:
                print(wish.code, file=sys.stderr)
        except BaseException:
            traceback.print_exc()
        sys.stdout.flush()
        sys.stderr.flush()
    return status
