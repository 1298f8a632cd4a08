"""Usage: conformance.py DROVEWAY FOLDER. Compares results with those that airalogy-engine gave.

Each case is a folder with `case.json` (`operation`, `path`, `arguments`, and JSON pointers under `ignore`, `unordered`
and `prefix`), `expected.json`, and any `expected_files/`.
"""

import json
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


def perform(droveway, folder, case):
    arguments = case["arguments"]
    command = [droveway, *COMMANDS[case["operation"]], case["path"]]
    command += [arguments[key] for key in ["varName", "transitionId"] if key in arguments]
    command += [f"--env={name}={value}" for name, value in arguments.get("envVars", {}).items()]
    if "fileBridge" in arguments.get("options", {}):
        arguments["options"]["fileBridge"]["outputDir"] = "bridged"
    for key in FILES.keys() & arguments.keys():
        (folder / f"{key}.argument").write_text(json.dumps(arguments[key]))
        command += [FILES[key], f"{key}.argument"]
    done = subprocess.run(
        command, check=False, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=900
    )
    return json.loads(done.stdout) if done.stdout else {"thrown": done.stderr.strip().removeprefix("error: ")}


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


def problems(droveway, source):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(source, Path(scratch, "case")))
        case = json.loads((folder / "case.json").read_text())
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
    droveway, cases = Path(sys.argv[1]).resolve(), sorted(Path(sys.argv[2]).glob("*/case.json"))
    matched = 0
    for case in cases:
        found = list(problems(droveway, case.parent))
        matched += not found
        print(
            "differs" if found else "matches", case.parent.name + "".join(f"\n    {one}" for one in found), flush=True
        )
    print(f"{matched} of {len(cases)} match")
    sys.exit(0 if cases and matched == len(cases) else 1)


main()
