"""The calls on a protocol package. The library holds the AIMD grammar."""

import codecs
import hashlib
import importlib
import importlib.util
import sys
import tomllib
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args, get_origin

from airalogy import ingest, migrations
from airalogy.markdown import generate_model
from airalogy.markdown.errors import AimdParseError
from pydantic import ValidationError, create_model
from pydantic.fields import FieldInfo

from .call import Json, debug, encode
from .package import Package, model_source

# A larger file may take long to parse, which only a call's own timeout would bound.
AHEAD_BYTES_MAX = 64 << 10


def warm_up(source: Path) -> None:
    """Has the library and pydantic do their late imports, and does what each call would, short of the package's code."""
    # A child must import nothing for this, as the files are not yet known to be unchanged when it does it.
    rehearse()
    importlib.import_module("airalogy.types")
    names: Json = {"__name__": "warm_up"}
    exec(generate_model("{{var|a: int = 1}} {{var|b: CurrentTime}} {{var|rows, subvars=[c: float]}}"), names)
    names["VarModel"].model_json_schema()
    if (source / "protocol.aimd").stat().st_size <= AHEAD_BYTES_MAX:
        model_source(Package(source).aimd)


def rehearse() -> None:
    """After a fork, this copies most of the pages that a call writes to."""
    compile("class A(B):\n    a: float | None = f(1)", "", "exec")
    create_model("Rehearsal", a=(float | None, None), b=(str, ...))(b="").model_dump()


def meta_data(path: Path) -> Json:
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"Error parsing protocol.toml: {error}") from error
    table: Json = document.get("airalogy_protocol", {})
    for holder, key in [(document, "airalogy_protocol"), (table, "id"), (table, "name"), (table, "version")]:
        if key not in holder:
            raise ValueError(f"Invalid protocol.toml, error: {key} not found in protocol.toml")
    return table


def check_declared(assigners: Json, package: Package) -> None:
    declared = {field["name"] for kind in ["var", "step", "check"] for field in package.templates[kind]}
    problems = [
        f"Assigner {role} {name} not defined in protocol.aimd file"
        for assigned, details in assigners.items()
        for role, name in [("field", assigned), *(("dependent field", name) for name in details["dependent_fields"])]
        if name.partition(".")[0] not in declared
    ]
    if problems:
        raise ValueError("\n".join(problems))


def parse(folder: Path, _request: Json) -> Json:
    if not (folder / "protocol.toml").is_file():
        raise ValueError("protocol.toml file not found in package")
    package = Package(folder)
    fields, meta = package.templates, meta_data(folder / "protocol.toml")
    env_vars = (folder / ".env").read_text(encoding="utf-8") if (folder / ".env").is_file() else ""
    schema, registry = package.effective_model().model_json_schema(), package.registry()
    assigners = registry.all_assigned_fields() if registry else {}
    check_declared(assigners, package)
    return {
        "meta_data": meta,
        "fields": fields,
        "aimd": package.aimd,
        "json_schema": {"steps": {}, "vars": schema, "checks": {}},
        "assigners": assigners,
        "assigner_graph": registry.export_dependency_graph_to_dict() if registry else None,
        "env_vars": env_vars,
    }


def parameter(name: str, fields: dict[str, FieldInfo]) -> tuple[Any, Any]:
    """The bare type and the default of a dependency."""
    table, dot, column = name.partition(".")
    if dot:
        if table not in fields:
            raise ValueError(f"Var: {table} not defined in VarModel")
        rows = fields[table].annotation
        if get_origin(rows) is not list:
            raise ValueError(f"Var table variable: {table} must be a list")
        fields, name = get_args(rows)[0].model_fields, column
    return (fields[name].annotation, fields[name].default) if name in fields else (str, ...)


def converted(given: Json, fields: dict[str, FieldInfo]) -> Json:
    parameters: Json = {name: parameter(name, fields) for name in given}
    try:
        values = create_model("ParamsModel", **parameters)(**given)
    except ValidationError as error:
        raise ValueError(f"Dependent data validation failed: {error}") from error
    return {name: getattr(values, name) for name in given}


def assign(folder: Path, request: Json) -> Json:
    package, name, data = Package(folder), request["var"], request["data"]
    registry = package.registry()
    if registry is None:
        raise ValueError("Protocol Package does not have assigner")
    fields = {name: field for model in package.models() for name, field in model.model_fields.items()}
    try:
        if not isinstance(data, dict):
            raise ValueError("dependent_data must be a dict")
        needed = registry.get_dependent_fields_of_assigned_key(name)
        given = {key: value for key, value in data.items() if key in needed}
        result: Json = registry.assign(name, converted(given, fields)).model_dump()
    except ValueError:
        raise
    except Exception as error:
        raise ValueError(f"Assigner function execute fail, error: {error}") from error
    return result


def validate(folder: Path, request: Json) -> Json:
    model = Package(folder).effective_model()
    try:
        model.model_validate(request["data"])
    except ValidationError as error:
        return {"data": request["data"], "errors": error.errors(include_context=False)}
    return {"data": request["data"]}


def import_records(folder: Path, request: Json) -> Json:
    options = {
        "input_format": "auto",
        "allow_extra_var_fields": False,
        "require_complete_quiz": False,
        "include_template_defaults": True,
        "validate_model_sync": True,
    }
    options.update({key: value for key, value in request["options"].items() if key in options})
    name = request["options"].get("input_filename")
    if not name or not isinstance(name, str):
        raise ValueError("input_filename is required")
    path = (folder / name).resolve()
    if folder not in path.parents:
        raise ValueError("input_filename must point inside the protocol package")
    if not path.is_file():
        raise ValueError("input file not found")
    # Spreadsheets write a byte order mark, which the library would take for part of the first column's name.
    path.write_bytes(path.read_bytes().removeprefix(codecs.BOM_UTF8))
    imported = ingest.import_records(protocol_dir=folder, input_path=path, **options)
    errors = [{key: getattr(error, key) for key in ["row_number", "column", "message"]} for error in imported.errors]
    return {"records": imported.records, "errors": errors}


def transformed(folder: Path, transform: Json, data: Json) -> tuple[Json, str]:
    file, _, name = transform["entrypoint"].rpartition(":")
    path = (folder / file).resolve()
    if folder not in path.parents:
        raise ValueError("migration transform must stay inside the Protocol package")
    if not path.is_file():
        raise ValueError("migration transform source was not found")
    code_hash = hashlib.sha256(path.read_bytes()).hexdigest()
    if code_hash != transform["code_hash"].lower():
        raise ValueError("migration transform code_hash does not match source")
    spec = importlib.util.spec_from_file_location("protocol_migration", path)
    if spec is None or spec.loader is None:
        raise ValueError("migration transform could not be loaded")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if not callable(getattr(module, name, None)):
        raise ValueError("migration transform entrypoint is not callable")
    result = getattr(module, name)(data)
    if not isinstance(result, dict):
        raise ValueError("migration transform must return an object")
    return result, code_hash


def migrate(folder: Path, request: Json) -> Json:
    data, manifest, code_hash = request["data"], request["manifest"], None
    for name, value in [("manifest", manifest), ("data", data)]:
        if not isinstance(value, dict):
            raise ValueError(f"{name} must be an object")
    if problems := migrations.validate_migration_manifest(manifest):
        raise ValueError("invalid migration manifest: " + "; ".join(f"{one.path}: {one.message}" for one in problems))
    applied = migrations.apply_declarative_migration(data, manifest)
    data = applied.data
    if manifest.get("transform"):
        data, code_hash = transformed(folder, manifest["transform"], data)
    return {
        "data": data,
        "status": "needs_review" if applied.issues else "completed",
        "issues": [{"path": issue.path, "message": issue.message} for issue in applied.issues],
        "rule_hash": migrations.migration_rule_hash(manifest),
        "code_hash": code_hash,
    }


CALLS: dict[str, Callable[[Path, Json], Json]] = {
    call.__name__: call for call in [parse, assign, validate, import_records, migrate]
}


def perform(folder: Path, request: Json) -> Json:
    sys.path.insert(0, str(folder.parent))
    try:
        return CALLS[request["call"]](folder, request)
    except AimdParseError as error:
        raise ValueError(f"Error parsing protocol.aimd: {error}") from error


def answer(folder: Path, request: Json) -> str:
    try:
        return encode({"success": True, "message": "", "data": perform(folder, request)})
    except Exception as error:
        debug(traceback.format_exc())
        return encode({"success": False, "message": repr(error), "error_type": type(error).__name__})
