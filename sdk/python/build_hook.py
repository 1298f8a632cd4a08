"""Puts the binary into the wheel: the one that DROVEWAY_BINARY names, or else one that Cargo builds."""

import os
import platform
import shutil
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def build_binary(root: str) -> Path:
    if not shutil.which("cargo"):
        raise SystemExit("Building Droveway from its source needs Rust. Install that, or install the wheel.")
    subprocess.run(["cargo", "build", "--release", "--locked", "-p", "droveway"], cwd=root, check=True)
    return Path(root, os.environ.get("CARGO_TARGET_DIR", "target"), "release", "droveway")


class BinaryHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        binary = os.environ.get("DROVEWAY_BINARY") or build_binary(self.root)
        build_data["shared_scripts"] = {os.path.abspath(binary): "droveway"}
        build_data["pure_python"] = False
        # The binary links only to glibc and libgcc, and needs at most this host's versions.
        glibc = platform.libc_ver()[1].replace(".", "_")
        build_data["tag"] = f"py3-none-manylinux_{glibc}_{platform.machine()}"
