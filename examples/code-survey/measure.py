"""Writes one row for each function of a package to /out/functions.csv, and prints the totals."""

import ast
import csv
import json
import sys
import sysconfig
from pathlib import Path

BRANCHES = (ast.If, ast.IfExp, ast.For, ast.AsyncFor, ast.While, ast.ExceptHandler, ast.match_case)


def main(package: str) -> None:
    library = Path(sysconfig.get_path("stdlib"))
    files = sorted((library / package).rglob("*.py"))
    if not files:
        sys.exit(f"the standard library has no package {package!r}")
    rows = [
        (path.relative_to(library), node.name, sum(isinstance(inner, BRANCHES) for inner in ast.walk(node)))
        for path in files
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    ]
    with open("/out/functions.csv", "w", newline="") as table:
        csv.writer(table).writerows([("file", "function", "branches"), *rows])
    print(json.dumps({"files": len(files), "functions": len(rows)}))


main(sys.argv[1])
