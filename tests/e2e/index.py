"""Usage: index.py PORT PASSWORD. Makes a wheel and a Debian package in this folder, and serves them on loopback."""

import base64
import http.server
import subprocess
import sys
import zipfile
from pathlib import Path

Path("simple/tiny").mkdir(parents=True)
with zipfile.ZipFile("simple/tiny/tiny-1.0-py3-none-any.whl", "w") as wheel:
    wheel.writestr("tiny.py", "WORD = 'from pip'")
    wheel.writestr("tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
    wheel.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    wheel.writestr("tiny-1.0.dist-info/RECORD", "")

CONTROL = "Package: greeting\nVersion: 1\nArchitecture: all\nMaintainer: tests\nDepends: libc6\nDescription: a test\n"
Path("package/DEBIAN").mkdir(parents=True)
Path("package/DEBIAN/control").write_text(CONTROL)
Path("package/DEBIAN/postinst").write_text("#!/bin/sh\necho from apt > /etc/greeting\n")
Path("package/DEBIAN/postinst").chmod(0o755)
subprocess.run(["dpkg-deb", "--root-owner-group", "--build", "package", "greeting.deb"], check=True)
digest = subprocess.check_output(["sha256sum", "greeting.deb"], text=True).split()[0]
size = Path("greeting.deb").stat().st_size
Path("Packages").write_text(f"{CONTROL}Filename: ./greeting.deb\nSize: {size}\nSHA256: {digest}\n")


class Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        wanted = "Basic " + base64.b64encode(f"user:{sys.argv[2]}".encode()).decode()
        if self.path.startswith("/simple") and self.headers["Authorization"] != wanted:
            self.send_error(401)
        else:
            super().do_GET()


server = http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
print("serving", flush=True)
server.serve_forever()
