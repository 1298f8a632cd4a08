"""Runs in a task. Its arguments are `WAY HOST PORT`, and it prints how each went."""

import http.client
import os
import socket
import ssl
import struct
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit


def transfer(host, port):
    """Sends 2 MB and fetches 5 MB, with no proxy."""
    connection = http.client.HTTPConnection(host, port, timeout=60)
    connection.request("POST", "/bytes?n=5000000", b"x" * 2_000_000)
    return connection.getresponse().read().count(b"\xff")


def reach(way, host, port):
    if way == "direct":
        try:
            stream = socket.create_connection((host, port), timeout=20).makefile("rwb", buffering=0)
        except socket.gaierror:
            return "no name"
        except ConnectionRefusedError:
            return "refused"
        stream.write(b"GET /direct HTTP/1.0\r\nHost: site\r\n\r\n")
        return stream.readline().split()[1].decode()
    if way == "udp":
        return socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", (host, port)) and "sent"
    if way == "bulk":
        with ThreadPoolExecutor(8) as pool:
            return sum(pool.map(lambda _: transfer(host, port), range(16)))
    if way == "socks":
        proxy = urlsplit(os.environ["ALL_PROXY"])
        stream = socket.create_connection((proxy.hostname, proxy.port)).makefile("rwb", buffering=0)
        stream.write(b"\5\1\0")
        stream.read(2)
        stream.write(b"\5\1\0\3" + bytes([len(host)]) + host.encode() + struct.pack(">H", port))
        if reply := stream.read(10)[1]:
            return f"reply {reply}"
        stream.write(b"GET /socks HTTP/1.0\r\nHost: site\r\n\r\n")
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
