"""Imports the library once, and forks for each call.

Standard input is a socket to the worker. Each round goes: `ready`, the request, the call's exit status, and an empty
line once the worker has read what the call left. This process never reads a request or runs a package's code. If
anything is not as it was before a call, it exits, and the worker starts another.
"""

import contextlib
import ctypes
import gc
import importlib
import os
import re
import resource
import shutil
import signal
import sys
import time
from pathlib import Path

from . import call

SCRATCH = [call.WORK, Path("/out"), Path("/droveway/work"), Path("/tmp"), Path("/var/tmp"), Path("/dev/shm")]
# These take long to import, and do not mind a fork. They are imported ahead if the package names them.
HEAVY = re.compile(rb"^(?:from|import) +((?:numpy|pandas|scipy|matplotlib|PIL|Bio|openai)\b[\w.]*)", re.MULTILINE)
PR_SET_DUMPABLE = 4
LIBC = ctypes.CDLL(None)


def warm_up(source: Path, wants_library: bool) -> None:
    # Whatever fails here fails again in the call, which reports it.
    if wants_library:
        with contextlib.suppress(Exception):
            importlib.import_module(".protocol", __package__).warm_up(source)
    for path in [*source.glob("*.aimd"), *source.glob("*.py"), *source.glob("*/*.py")]:
        with contextlib.suppress(Exception):
            for name in HEAVY.findall(path.read_bytes()):
                importlib.import_module(name.decode())
    # The collector would otherwise touch, and so copy, every page in every call.
    gc.collect()
    gc.freeze()


def wipe() -> None:
    call.RESULT.unlink(missing_ok=True)
    for folder in filter(Path.exists, SCRATCH):
        for entry in os.scandir(folder):
            # What a call has left and this cannot remove shows in the writable layer.
            with contextlib.suppress(PermissionError):
                if entry.is_dir(follow_symlinks=False):
                    shutil.rmtree(entry)
                else:
                    os.unlink(entry)


def condition() -> list[object]:
    """What a call could change that does not show in the container's writable layer, which the worker checks."""
    devices = [(path, path.lstat()) for path in [Path("/dev"), *Path("/dev").iterdir()]]
    return [
        [(path, found.st_mode, found.st_ino, os.listxattr(path, follow_symlinks=False)) for path, found in devices],
        Path("/proc/self/oom_score_adj").read_bytes(),
        os.listdir("/dev/shm"),
        [table.read_bytes() for table in Path("/proc/sysvipc").glob("*")],
        [resource.getrlimit(limit) for name, limit in vars(resource).items() if name.startswith("RLIMIT_")],
        [os.getpriority(os.PRIO_PROCESS, 0), os.sched_getaffinity(0), os.sched_getscheduler(0)],
    ]


def end_all_others() -> None:
    # In a PID namespace, -1 is every process but the init and the caller.
    with contextlib.suppress(ProcessLookupError):
        while True:
            os.kill(-1, signal.SIGKILL)
            with contextlib.suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
            time.sleep(0.001)


def fork_for_a_call(source: Path, kind: str) -> tuple[int, int]:
    """Returns the child, and a pipe. It leaves the socket and all files alone until it has a byte from that."""
    sys.stdout.flush()
    sys.stderr.flush()
    waiting, go_ahead = os.pipe()
    if child := os.fork():
        os.close(waiting)
        return child, go_ahead
    status = 1
    try:
        os.close(go_ahead)
        if protocol := sys.modules.get(f"{__package__}.protocol"):
            protocol.rehearse()
        if os.read(waiting, 1):
            os.close(waiting)
            LIBC.prctl(PR_SET_DUMPABLE, 1, 0, 0, 0)
            status = call.perform(source, kind)
    finally:
        os._exit(status)


def serve(source: str, kind: str) -> None:
    if os.getppid() != 1:
        sys.exit("the runner ends every other process, so it must be a container's first")
    sys.dont_write_bytecode = True
    # A call can then neither read this process's memory nor open its socket.
    LIBC.prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)
    # POSIX message queues would outlast a call, and cannot be listed.
    resource.setrlimit(resource.RLIMIT_MSGQUEUE, (0, 0))
    for folder in SCRATCH:
        # A user other than root cannot change the image's own folders.
        with contextlib.suppress(PermissionError):
            folder.mkdir(parents=True, exist_ok=True)
            # This brings it into the writable layer now, and not at a call's first write.
            os.utime(folder)
            folder.chmod(0o1777)
    warm_up(Path(source), kind == "protocol")
    wipe()
    first = condition()
    child, go_ahead = fork_for_a_call(Path(source), kind)
    while condition() == first:
        os.write(go_ahead, b"\n")
        os.close(go_ahead)
        os.write(0, b"ready\n")
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        end_all_others()
        os.write(0, b"%d\n" % (status if status >= 0 else 128 - status))
        try:
            child, go_ahead = fork_for_a_call(Path(source), kind)
        finally:
            # Even if the call has left it unable to fork, it must not end before the worker has read the status.
            goes_on = os.read(0, 1)
        if not goes_on:
            return
        wipe()
