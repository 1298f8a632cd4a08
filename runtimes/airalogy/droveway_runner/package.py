"""The modules of a protocol package. Registries of assigners are global, so a process loads one package, once."""

import contextlib
import importlib
import importlib.util
from functools import cache, cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from airalogy.assigner import DefaultAssigner
from airalogy.markdown import extract_assigner_blocks, generate_model, parse_aimd
from airalogy.markdown.errors import AimdParseError
from airalogy.markdown.model_sync import merge_var_models
from pydantic import BaseModel

Model = type[BaseModel]

# The resident asks for that of its package ahead, so each call finds it.
model_source = cache(generate_model)


class Package:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.aimd = (folder / "protocol.aimd").read_text(encoding="utf-8-sig")

    @cached_property
    def templates(self) -> dict[str, list[Any]]:
        found: dict[str, list[Any]] = parse_aimd(self.aimd)["templates"]
        return found

    def module(self, name: str) -> ModuleType | None:
        importlib.invalidate_caches()
        if importlib.util.find_spec(f"protocol.{name}") is None:
            return None
        try:
            return importlib.import_module(f"protocol.{name}")
        except SyntaxError as error:
            place = f"file: {Path(error.filename or '<unknown>').name}, line: {error.lineno}, offset: {error.offset}"
            message = f"Protocol module `{name}` has syntax error: {error}\n{place}\nerror code: {error.text}"
            raise ImportError(message) from error
        except Exception as error:
            raise ImportError(f"Import protocol module `{name}` fail, error: {error}") from error

    @cached_property
    def generated(self) -> Path:
        path = self.folder / "aimd_model.py"
        path.write_text(model_source(self.aimd), encoding="utf-8")
        return path

    def models(self) -> list[Model]:
        """The generated one, and then the package's own if it has one."""
        found = [getattr(self.module(name), "VarModel", None) for name in [self.generated.stem, "model"]]
        return [model for model in found if model is not None]

    def effective_model(self) -> Model:
        generated, *own = self.models()
        merged: Model = merge_var_models(generated, own[0]) if own else generated
        return merged

    def registry(self) -> Any:
        """None if the package has no assigners."""
        # An assigner may import the generated model. A fault in the AIMD is reported after one in the assigner.
        with contextlib.suppress(AimdParseError):
            self.generated.touch()
        assigner = self.folder / "assigner.py"
        if not assigner.exists():
            blocks = [block["code"] for block in extract_assigner_blocks(self.aimd) if block["code"].strip()]
            if blocks:
                assigner.write_text("\n\n".join(blocks), encoding="utf-8")
        module = self.module("assigner")
        return module and getattr(module, "Assigner", DefaultAssigner)
