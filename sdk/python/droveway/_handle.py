import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Generic, TypeVar

from ._calls import outputs_of
from ._client import Client
from ._compiled import Compiled
from ._errors import Invalid
from ._failures import error_of_run
from ._records import LogLine, Run
from ._values import Unfit, decode

R_co = TypeVar("R_co", covariant=True)
RESULT = "result"


class Handle(Generic[R_co]):
    """A run of a workflow's function. `client` and `id` reach all else about it."""

    def __init__(self, client: Client, id: str, compiled: Compiled, files: dict[str, str]) -> None:
        self.client = client
        self.id = id
        self._compiled = compiled
        self._files = files

    def __repr__(self) -> str:
        return f"<run {self.id}>"

    def get(self) -> Run:
        return self.client.get(self.id)

    def cancel(self) -> None:
        self.client.cancel(self.id)

    def logs(self, node: str | None = None, *, follow: bool = False) -> Iterator[LogLine]:
        return self.client.logs(self.id, node, follow=follow)

    def result(self, timeout: float | None = None, *, to: str | os.PathLike[str] | None = None) -> R_co:
        """Waits for what the workflow returns. Its files are saved in `to`, or else in a new temporary folder."""
        return self.result_of(self.client.wait(self.id, timeout=timeout), to)

    def result_of(self, run: Run, to: str | os.PathLike[str] | None = None) -> R_co:
        if run.status == "failed":
            raise error_of_run(self.client, run, self._compiled)
        json = outputs_of(run)[RESULT]
        folders = self._folders_in(json)
        saved = Path(to or (tempfile.mkdtemp(prefix="droveway-") if folders else "")).absolute()
        if folders:
            self.client.artifacts(self.id, saved, only=sorted(folders))
        try:
            result: R_co = decode(json, self._compiled.result_hint, lambda reference: self._find(reference, saved))
        except Unfit as unfit:
            raise Invalid(unfit.describe(f"the result of the run {self.id}")) from None
        return result

    def _folders_in(self, json: Any) -> set[str]:
        """Those of the artifacts that may hold its files: each a node's, or an item's."""
        folders = set()

        def note(reference: str) -> Path:
            steps = reference.split("/")
            if steps[0] not in self._files:
                folders.update([steps[0], "/".join(steps[:2])])
            return Path()

        decode(json, object, note)
        return folders

    def _find(self, reference: str, saved: Path) -> Path:
        steps = reference.split("/")
        # A task can write any reference.
        if not steps[0] or ".." in steps:
            raise Unfit(f"names the file {reference!r}, which is not among its artifacts")
        return Path(self._files[steps[0]]) if steps[0] in self._files else saved / reference
