"""Reports what a task can see and do. It connects only to loopback."""

import ctypes
import errno
import json
import os
import platform
import resource
import socket
import stat
from pathlib import Path

settings = json.loads(Path(os.environ["DROVEWAY_INPUT"]).read_text())
status = dict(line.split(":\t", 1) for line in Path("/proc/self/status").read_text().splitlines())
libc = ctypes.CDLL(None, use_errno=True)
CLONE_NEWUSER = 0x10000000
# Name: the number on x86-64, the number on AArch64, and the arguments.
CALLS = {
    "unshare": (272, 97, [CLONE_NEWUSER]),
    "unshare_mounts": (272, 97, [0x20000]),
    "clone_new_user": (56, 220, [CLONE_NEWUSER | 17]),
    "setns": (308, 268, [-1]),
    "mount": (165, 40, []),
    "socket_vsock": (41, 198, [40, 1]),
    "clone3": (435, 435, []),
    "keyctl": (250, 219, []),
    "bpf": (321, 280, []),
    "io_uring_setup": (425, 425, []),
    "perf_event_open": (298, 241, []),
    "userfaultfd": (323, 282, []),
    "executable_reads": (135, 92, [0x400000]),
}
byte = ctypes.create_string_buffer(1)
one_byte = (ctypes.c_size_t * 2)(ctypes.addressof(byte), 1)


def attempt(action):
    try:
        action()
    except OSError as error:
        return errno.errorcode[error.errno]
    return "ok"


def call(x86, arm, arguments):
    number = x86 if platform.machine() == "x86_64" else arm
    if libc.syscall(*(ctypes.c_long(word) for word in [number, *arguments, 0, 0, 0, 0, 0, 0][:7])) < 0:
        raise OSError(ctypes.get_errno(), "")


def talk_to_self():
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(("localhost", server.getsockname()[1]), 5).close()


def become(uid):
    """In a child, so that this process stays who it is."""
    if os.fork() == 0:
        attempt(lambda: os.setuid(uid))
        os._exit(os.getuid() != 0)
    return os.wait()[1] != 0


def is_up(interface):
    import fcntl

    with socket.socket() as probe:
        return fcntl.ioctl(probe, 0x8913, interface.encode().ljust(40, b"\0"))[16] & 1


report = {
    "capabilities": [int(status[name], 16) for name in ("CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb")],
    "no_new_privileges": status["NoNewPrivs"],
    "processes": sum(name.isdigit() for name in os.listdir("/proc")),
    # The fourth is the one that lists them.
    "descriptors": sorted(os.listdir("/proc/self/fd")),
    "variables_of_the_worker": [name for name in ("DROVEWAY_TOKEN", "DROVEWAY_SERVER") if name in os.environ],
    "interfaces_up": [name for _, name in socket.if_nameindex() if is_up(name)],
    "own_loopback": attempt(talk_to_self),
    "host_listener": attempt(lambda: socket.create_connection(("127.0.0.1", settings["host_port"]), 5)),
    "host_paths_seen": [path for path in settings["host_paths"] if os.path.lexists(path)],
    "left_by_the_last_task": os.path.exists("/usr/bin/x"),
    "writes": {path: attempt(lambda path=path: open(path, "w").close()) for path in settings["writes"]},
    "becomes": {uid: become(uid) for uid in (65535, 65536)},
    "powers": {
        "device": attempt(lambda: os.mknod("/tmp/disk", stat.S_IFBLK | 0o600, os.makedev(8, 0))),
        "raw_socket": attempt(lambda: socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW)),
        "packet_socket": attempt(lambda: socket.socket(socket.AF_PACKET, socket.SOCK_RAW)),
        "transparent_socket": attempt(lambda: socket.socket().setsockopt(socket.SOL_IP, socket.IP_TRANSPARENT, 1)),
        "higher_priority": attempt(lambda: os.nice(-40)),
    },
    "on_the_init": {
        "trace": attempt(lambda: call(101, 117, [0x4206, 1])),
        "read": attempt(lambda: call(310, 270, [1, ctypes.addressof(one_byte), 1, ctypes.addressof(one_byte), 1])),
        "take_descriptor": attempt(lambda: call(438, 438, [os.pidfd_open(1), 3])),
        "limit": attempt(lambda: resource.prlimit(1, resource.RLIMIT_NOFILE, (0, 0))),
        "slow": attempt(lambda: os.setpriority(os.PRIO_PROCESS, 1, 19)),
        "pin": attempt(lambda: os.sched_setaffinity(1, [0])),
    },
    "init": {
        name: attempt(lambda name=name: open(f"/proc/1/{name}").close()) for name in ("mem", "environ", "exe", "fd/3")
    },
    "calls": {name: attempt(lambda how=how: call(*how)) for name, how in CALLS.items()},
}
Path(os.environ["DROVEWAY_OUTPUT"]).write_text(json.dumps(report))
