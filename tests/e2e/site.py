"""A web site and its name server, for a network namespace. It prints each lookup and each request."""

import json
import socket
import ssl
import struct
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

PUBLIC, PRIVATE = "203.0.113.1", "10.9.0.1"


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        sys.stdout.write(f"reached {self.connection.getsockname()[0]} {self.path}\n")
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        status, headers = 200, {"Content-Type": "application/json"}
        body = json.dumps(
            {
                "method": self.command,
                "query": query,
                "body": sent,
                "key": self.headers.get("X-Key", "").upper(),
                "type": self.headers.get("Content-Type"),
            }
        ).encode()
        # As RFC 9112, section 3.2, requires of a server.
        if len(self.headers.get_all("Host", [])) != 1:
            status = 400
        elif url.path == "/redirect":
            status, headers = 302, {"Location": query.get("to", self.path)}
        elif url.path == "/refuse":
            status, body = 503, f"no use for {self.headers.get('X-Key')}".encode()
        elif url.path == "/bytes":
            headers, body = {}, b"\xff" * int(query["n"])
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


def serve_names(names):
    asked = set()
    while True:
        query, client = names.recvfrom(512)
        end = query.index(b"\0", 12) + 5
        name = query[13 : 13 + query[12]].decode()
        addresses = []
        if query[end - 4 : end - 2] == b"\0\1":
            sys.stdout.write(f"looked up {name}\n")
            # A name that flips is public the first time only.
            flipped = name.startswith("flip") and name in asked
            addresses = {"inner": [PRIVATE], "both": [PUBLIC, PRIVATE]}.get(name, [PRIVATE if flipped else PUBLIC])
            asked.add(name)
        head = query[:2] + struct.pack(">5H", 0x8180, 1, len(addresses), 0, 0)
        records = [struct.pack(">3HIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(each) for each in addresses]
        names.sendto(head + query[12:end] + b"".join(records), client)


plain, secure = ThreadingHTTPServer(("", 80), Site), ThreadingHTTPServer(("", 443), Site)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("../own.pem", "../own.key")
secure.socket = context.wrap_socket(secure.socket, server_side=True)
for server in (plain, secure):
    threading.Thread(target=server.serve_forever, daemon=True).start()
name_server = socket.socket(type=socket.SOCK_DGRAM)
name_server.bind(("127.0.0.1", 53))
print("ready")
serve_names(name_server)
