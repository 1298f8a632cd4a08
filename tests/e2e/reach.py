"""Runs in a task. Its arguments are `WAY HOST PORT`, and it prints how each went."""

import os
import socket
import ssl
import struct
import sys
import urllib.error
import urllib.request
from urllib.parse import urlsplit


def reach(way, host, port):
    if way == "direct":
        return socket.create_connection((host, port), timeout=5) and "connected"
    if way == "socks":
        proxy = urlsplit(os.environ["ALL_PROXY"])
        stream = socket.create_connection((proxy.hostname, proxy.port)).makefile("rwb", buffering=0)
        stream.write(b"\5\1\0")
        stream.read(2)
        stream.write(b"\5\1\0\3" + bytes([len(host)]) + host.encode() + struct.pack(">H", port))
        if reply := stream.read(10)[1]:
            return f"reply {reply}"
        stream.write(b"GET /socks HTTP/1.0\r\n\r\n")
        return stream.readline().split()[1].decode()
    context = ssl.create_default_context(cafile="/src/ca.pem")
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    try:
        return urllib.request.urlopen(f"{way}://{host}:{port}/{way}", context=context).status
    except urllib.error.HTTPError as error:
        return error.code


for target in sys.argv[1:]:
    way, host, port = target.split()
    try:
        print(reach(way, host, int(port)))
    except OSError as error:
        print("403" if "403" in str(error) else "no route")
