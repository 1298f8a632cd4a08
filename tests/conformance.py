"""Usage: conformance.py [--node] DROVEWAY FOLDER. Compares results with those that airalogy-engine gave.

The calls are made through the command line, or with `--node` through the functions of the Node SDK.

Each case is a folder with `case.json` (`operation`, `path`, `arguments`, and JSON pointers under `ignore`, `unordered`
and `prefix`), `expected.json`, and any `expected_files/`.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

COMMANDS = {
    "parseProtocol": ["protocol", "parse"],
    "assignVariable": ["protocol", "assign"],
    "validateVariables": ["protocol", "validate"],
    "runWorkflow": ["aimd", "run"],
    "runWorkflowTransition": ["aimd", "transition"],
}
FILES = {"dependentData": "--data", "vars": "--data", "records": "--records", "options": "--options"}
NODE_DRIVER = Path(__file__).resolve().parent.parent / "sdk/node/test/conformance.mjs"


def run(command, folder, env=None):
    return subprocess.run(
        command, check=False, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=900
    )


def by_command(droveway, folder, case):
    arguments = case["arguments"]
    command = [droveway, *COMMANDS[case["operation"]], case["path"]]
    command += [arguments[key] for key in ["varName", "transitionId"] if key in arguments]
    command += [f"--env={name}={value}" for name, value in arguments.get("envVars", {}).items()]
    for key in FILES.keys() & arguments.keys():
        (folder / f"{key}.argument").write_text(json.dumps(arguments[key]))
        command += [FILES[key], f"{key}.argument"]
    done = run(command, folder)
    return json.loads(done.stdout) if done.stdout else {"thrown": done.stderr.strip().removeprefix("error: ")}


def by_node(droveway, folder, case):
    (folder / "call.json").write_text(json.dumps(case))
    done = run(["node", NODE_DRIVER, "call.json"], folder, os.environ | {"DROVEWAY_BINARY": str(droveway)})
    return json.loads(done.stdout) if done.returncode == 0 else {"crashed": done.stderr.strip()}


def differences(case, wanted, got, path):
    def has(rule):
        patterns = [pointer.split("/")[1:] for pointer in case.get(rule, [])]
        return any(len(p) == len(path) and all(a in ("*", b) for a, b in zip(p, path, strict=True)) for p in patterns)

    if has("ignore") or (has("prefix") and isinstance(got, str) and got.startswith(wanted)):
        return
    if isinstance(wanted, dict) and isinstance(got, dict) and wanted.keys() == got.keys():
        for key in wanted:
            yield from differences(case, wanted[key], got[key], [*path, key])
    elif isinstance(wanted, list) and isinstance(got, list) and len(wanted) == len(got):
        if has("unordered"):
            wanted, got = (sorted(items, key=lambda item: json.dumps(item, sort_keys=True)) for items in (wanted, got))
        for index, pair in enumerate(zip(wanted, got, strict=True)):
            yield from differences(case, *pair, [*path, str(index)])
    elif wanted != got or isinstance(wanted, bool) != isinstance(got, bool):
        yield f"/{'/'.join(path)}: wanted {wanted!r:.300}, got {got!r:.300}"


def problems(perform, droveway, source):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(source, Path(scratch, "case")))
        case = json.loads((folder / "case.json").read_text())
        if "fileBridge" in case["arguments"].get("options", {}):
            case["arguments"]["options"]["fileBridge"]["outputDir"] = "bridged"
        result = perform(droveway, folder, case)
        yield from differences(case, json.loads((folder / "expected.json").read_text()), result, [])
        files = {file["file_name"]: file for file in result.get("files", [])}
        for wanted in folder.glob("expected_files/*"):
            file = files.get(wanted.name)
            if file is None or Path(file["path"]).read_bytes() != wanted.read_bytes():
                yield f"the file {wanted.name} is missing or differs"
            elif file["id"] not in json.dumps(result["data"]):
                yield f"no field names the file {wanted.name}"


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--node", dest="perform", action="store_const", const=by_node, default=by_command)
    parser.add_argument("droveway", type=Path)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    cases = sorted(args.folder.glob("*/case.json"))
    matched = 0
    for case in cases:
        found = list(problems(args.perform, args.droveway.resolve(), case.parent))
        matched += not found
        print(
            "differs" if found else "matches", case.parent.name + "".join(f"\n    {one}" for one in found), flush=True
        )
    print(f"{matched} of {len(cases)} match")
    sys.exit(0 if cases and matched == len(cases) else 1)


main()
