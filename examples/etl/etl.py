"""Two steps of the load: `transform` cleans the orders, and `load` puts them into a database and prints the totals."""

import csv
import json
import sqlite3
import sys
from decimal import Decimal
from pathlib import Path


def transform() -> None:
    with open("/in/extract/orders.csv", newline="") as table:
        rows = [
            (int(row["order"]), row["country"].upper(), int(row["quantity"]) * int(Decimal(row["price"]) * 100))
            for row in csv.DictReader(table)
        ]
    Path("/out/orders.json").write_text(json.dumps(rows))


def load() -> None:
    rows = json.loads(Path("/in/transform/orders.json").read_text())
    with sqlite3.connect("/out/warehouse.db") as database:
        database.execute("create table orders (id integer primary key, country text, cents integer)")
        database.executemany("insert into orders values (?, ?, ?)", rows)
        print(json.dumps(dict(database.execute("select country, sum(cents) from orders group by country"))))


{"transform": transform, "load": load}[sys.argv[1]]()
