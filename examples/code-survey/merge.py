"""Joins the tables of all packages into /out/ranking.csv, and outputs its head."""

import csv
import json
import os
from pathlib import Path

settings = json.loads(Path(os.environ["DROVEWAY_INPUT"]).read_text())
rows: list[dict[str, str]] = []
for path in sorted(Path("/in/measure").glob("*/functions.csv")):
    with path.open(newline="") as table:
        rows.extend(csv.DictReader(table))
rows.sort(key=lambda row: (-int(row["branches"]), row["file"], row["function"]))

with open("/out/ranking.csv", "w", newline="") as ranking:
    writer = csv.DictWriter(ranking, ["file", "function", "branches"])
    writer.writeheader()
    writer.writerows(rows)

top = [f"{row['file']}: {row['function']} ({row['branches']} branches)" for row in rows[: settings["top"]]]
Path(os.environ["DROVEWAY_OUTPUT"]).write_text(json.dumps({"functions": len(rows), "top": top}))
