"""Usage: ledger.py FILE PORT. The business system behind risk.yaml: a SQLite file, served on loopback."""

import json
import sqlite3
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

database = sqlite3.connect(sys.argv[1])
database.executescript("""
    create table if not exists known (code text primary key, quantity integer not null);
    create table if not exists pickups (id text primary key, code text not null, quantity integer not null);
    insert or ignore into known values ('A-7', 3);
""")


class Ledger(BaseHTTPRequestHandler):
    def record(self) -> tuple[str, int]:
        record = json.loads(self.rfile.read(int(self.headers["content-length"])))
        return record["code"], record["quantity"]

    def answer(self, status: int, holds: bool) -> None:
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(holds).encode())

    def do_POST(self) -> None:
        known = database.execute("select 1 from known where code = ? and quantity = ?", self.record()).fetchone()
        self.answer(200, known is not None)

    def do_PUT(self) -> None:
        """The same record again writes nothing, and another under the same id is refused."""
        key, record = self.path.removeprefix("/pickups/"), self.record()
        with database:
            database.execute("insert or ignore into pickups values (?, ?, ?)", (key, *record))
        is_same = database.execute("select code, quantity from pickups where id = ?", (key,)).fetchone() == record
        self.answer(200 if is_same else 409, is_same)


server = HTTPServer(("127.0.0.1", int(sys.argv[2])), Ledger)
print("listening", flush=True)
server.serve_forever()
