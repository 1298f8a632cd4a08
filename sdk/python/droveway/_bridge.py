"""The process of `droveway bridge`, which does all the work of a client, and the lines that are exchanged with it."""

import atexit
import contextlib
import importlib.metadata
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from ._errors import Unavailable, error_of

GONE = "the process `droveway bridge` has ended; what it had to say is on stderr"


class ClientOptions(TypedDict, total=False):
    token: str
    namespace: str
    tls_ca: str | os.PathLike[str]
    platform: str
    # These are for the embedded engine.
    slots: int
    volumes: Mapping[str, str | os.PathLike[str]]
    allow_net: Sequence[str]
    limits: Mapping[str, str | int]


def find_binary() -> str:
    """The wheel's own is found even if its environment is not activated."""
    if chosen := os.environ.get("DROVEWAY_BINARY"):
        return chosen
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files("droveway") or []:
            if file.name == "droveway" and os.path.isfile(path := str(file.locate())):
                return path
    if on_the_path := shutil.which("droveway"):
        return on_the_path
    raise Unavailable("the program `droveway` is not installed; install the wheel, or set DROVEWAY_BINARY")


def line_of(value: Any) -> bytes:
    return json.dumps(value, allow_nan=False).encode() + b"\n"


def read_answer(line: bytes) -> tuple[bool, Any]:
    """Whether it is the last, and its value."""
    if not line.endswith(b"\n"):
        raise Unavailable(GONE)
    [(kind, value)] = json.loads(line).items()
    if kind == "error":
        raise error_of(value)
    return kind == "done", value


class Bridge:
    """It starts at the first call, and again if it has died or this process has forked."""

    def __init__(self, server: str | Sequence[str] | None, options: ClientOptions) -> None:
        for unknown in options.keys() - ClientOptions.__annotations__.keys():
            raise TypeError(f"a client has no option `{unknown}`")
        single = {"server": server if server is None or isinstance(server, str) else ",".join(server), **options}
        names = ["server", "namespace", "tls_ca", "platform", "slots"]
        self._flags = [f"--{name.replace('_', '-')}={single[name]}" for name in names if single.get(name) is not None]
        self._flags += [f"--volume={name}={os.path.abspath(path)}" for name, path in options.get("volumes", {}).items()]
        self._flags += [f"--allow-net={allowed}" for allowed in options.get("allow_net", [])]
        self._flags += [f"--limit={name}={value}" for name, value in options.get("limits", {}).items()]
        self._variables = {"DROVEWAY_TOKEN": options["token"]} if "token" in options else {}
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._owner = 0
        self._socket = ""

    def socket_path(self) -> str:
        with self._lock:
            if not self._is_running():
                self._start()
            return self._socket

    def _is_running(self) -> bool:
        return self._process is not None and self._owner == os.getpid() and self._process.poll() is None

    def _start(self) -> None:
        # In a session of its own, so that Ctrl-C reaches only this program, which can then cancel its run.
        self._process = subprocess.Popen(
            [find_binary(), "bridge", *self._flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | self._variables,
            start_new_session=True,
        )
        self._owner = os.getpid()
        self._socket = os.fsdecode(self._process.stdout.readline().strip() if self._process.stdout else b"")
        if not self._socket:
            self._process.communicate()
            raise Unavailable(GONE)
        atexit.unregister(self._close_at_exit)
        atexit.register(self._close_at_exit)

    def connect(self) -> socket.socket:
        path = self.socket_path()
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(path)
        except OSError as error:
            connection.close()
            raise Unavailable(GONE) from error
        return connection

    def close_with(self, client: object) -> None:
        """Once the client is collected, its runs finish and the process ends, on a thread of their own."""
        weakref.finalize(client, self._close_in_the_background).atexit = False

    def _close_in_the_background(self) -> None:
        if self._is_running():
            threading.Thread(target=self.close, args=[True], daemon=True).start()

    def _close_at_exit(self) -> None:
        has_crashed = hasattr(sys, "last_value")
        self.close(settles=not has_crashed)

    def close(self, settles: bool) -> None:
        """If it `settles`, the embedded engine first finishes its runs."""
        process = self._process
        if process is None or not self._is_running():
            return
        try:
            if settles:
                # Another thread may be closing it too.
                with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
                    connection.connect(self._socket)
                    connection.sendall(line_of({"settle": {}}))
                    connection.recv(1)
        finally:
            # A forked child may hold its stdin open.
            process.terminate()
            process.wait()
            for pipe in filter(None, [process.stdin, process.stdout]):
                pipe.close()
            atexit.unregister(self._close_at_exit)
